// Calls two exported programs.

#include "count.h"
#include "total.h"
#include <stdio.h>

int main(void) {
    const float xs[] = {1, 2, 3};
    float total;
    int64_t remainders;
    if (total_scaled(xs, 3, &total, NULL) || count_remainders(1000000, 10, &remainders, NULL)) return 1;
    printf("%g %d\n", total, (int)remainders);
    return 0;
}
