/* Recursive quickhull with OpenMP tasks. One pass divides an edge's points and finds the farthest of each part. */
#include "common.h"

typedef struct {
    double x, y;
} Point;

/* The points outside the edge from a to b. `spare` has room for as many. */
typedef struct {
    Point a, b, farthest;
    double height;
    Point *points, *spare;
    long count;
} Edge;

enum { TASK_POINTS = 1 << 12 };

static inline double height(Point a, Point b, Point p) { return (a.y - p.y) * (b.x - p.x) - (a.x - p.x) * (b.y - p.y); }

static inline int is_same(Point p, Point q) { return p.x == q.x && p.y == q.y; }

static inline int is_before(Point p, Point q) { return p.x < q.x || (p.x == q.x && p.y < q.y); }

/* Whether p is outside the edge. Fast math may leave the edge's own ends a little outside it. */
static inline int consider(Edge *edge, Point p) {
    double h = height(edge->a, edge->b, p);
    if (__builtin_expect(h > edge->height, 0)) {
        if (is_same(p, edge->a) || is_same(p, edge->b)) return 0;
        edge->height = h;
        edge->farthest = p;
    }
    return h > 0;
}

/* Leaves the corners between the edge's ends at the start of its points, and returns their number. */
static long corners(Edge edge) {
    if (edge.height == 0) return 0;
    Edge left = {.a = edge.a, .b = edge.farthest}, right = {.a = edge.farthest, .b = edge.b};
    for (long i = 0; i < edge.count; i++) {
        Point p = edge.points[i];
        edge.points[left.count] = edge.spare[right.count] = p;
        int is_left = consider(&left, p);
        left.count += is_left;
        right.count += consider(&right, p) & !is_left;
    }
    left.points = edge.points, left.spare = edge.spare + right.count;
    right.points = edge.spare, right.spare = edge.points + left.count;
    long before, after;
#pragma omp task shared(before) if (left.count > TASK_POINTS)
    before = corners(left);
    after = corners(right);
#pragma omp taskwait
    edge.points[before] = edge.farthest;
    memcpy(edge.points + before + 1, right.points, after * sizeof(Point));
    return before + 1 + after;
}

/* Divides the points between the two edges that join the leftmost and the rightmost. */
static void first_split(long n, const double *x, const double *y, Edge sides[2]) {
    Point *points = workspace(2 * n * sizeof *points), first = {x[0], y[0]}, last = first;
    long below[omp_get_max_threads()];
#pragma omp parallel
    {
        long lo, hi, count = 0, at[2] = {0, 0}, total = 0;
        my_chunk(n, &lo, &hi);
        Point least = {x[0], y[0]}, most = least;
        for (long i = lo; i < hi; i++) {
            Point p = {x[i], y[i]};
            if (is_before(p, least)) least = p;
            if (is_before(most, p)) most = p;
        }
#pragma omp critical
        {
            if (is_before(least, first)) first = least;
            if (is_before(last, most)) last = most;
        }
#pragma omp barrier
        Edge mine[2] = {{.a = first, .b = last}, {.a = last, .b = first}};
        /* A single product on each side, so that both passes round alike. */
        double dx = last.x - first.x, dy = last.y - first.y, x0 = first.x, y0 = first.y;
        for (long i = lo; i < hi; i++) count += (y[i] - y0) * dx < (x[i] - x0) * dy;
        below[omp_get_thread_num()] = count;
#pragma omp barrier
        for (int t = 0; t < omp_get_num_threads(); t++) {
            if (t == omp_get_thread_num()) at[0] = total;
            total += below[t];
        }
        at[1] = total + lo - at[0];
        for (long i = lo, lower = at[0], upper = at[1]; i < hi; i++) {
            Point p = {x[i], y[i]};
            long is_below = (p.y - y0) * dx < (p.x - x0) * dy;
            points[upper + ((lower - upper) & -is_below)] = p;
            lower += is_below;
            upper += !is_below;
            consider(&mine[0], p);
            consider(&mine[1], p);
        }
        mine[0].points = points, mine[0].spare = points + n, mine[0].count = total;
        mine[1].points = points + total, mine[1].spare = points + n + total, mine[1].count = n - total;
#pragma omp critical
        for (int s = 0; s < 2; s++)
            if (mine[s].height >= sides[s].height) sides[s] = mine[s];
    }
}

long quickhull(long n, const double *x, const double *y, double *hull_x, double *hull_y) {
    Edge sides[2] = {{.height = 0}, {.height = 0}};
    long found[2], size = 0;
    first_split(n, x, y, sides);
#pragma omp parallel for
    for (int s = 0; s < 2; s++) found[s] = corners(sides[s]);
    for (int s = 0; s < 2; s++)
        for (long i = -1; i < found[s]; i++, size++) {
            Point p = i < 0 ? sides[s].a : sides[s].points[i];
            hull_x[size] = p.x;
            hull_y[size] = p.y;
        }
    return size;
}
