-- The classic and varied workloads of ../workloads.acc, for Futhark. Each entry point has its workload's name.
-- `particles` and `region` are missing: they work on strided views of the caller's memory, which Futhark cannot take.
-- Like the other peers, these programs do not check their indices.

def clamp (n: i64) (i: i64) = i64.max 0 (i64.min (n - 1) i)

def dot_product xs ys = f32.sum (map2 (*) xs ys)

entry dot [n] (x: [n]f32) (y: [n]f32) = dot_product x y

entry saxpy [n] (x: [n]f32) (y: [n]f32) = map2 (\a b -> 2.5 * a + b) x y

-- Cumulative normal distribution, Abramowitz and Stegun 26.2.17.
def cnd (d: f32) =
  let k = 1 / (1 + 0.2316419 * f32.abs d)
  let poly = k * (0.31938153 + k * (-0.356563782 + k * (1.781477937 + k * (-1.821255978 + k * 1.330274429))))
  let tail = 0.39894228 * f32.exp (-0.5 * d * d) * poly
  in if d > 0 then 1 - tail else tail

entry blackscholes [n] (price: [n]f32) (strike: [n]f32) (years: [n]f32) =
  let (rate, vol) = (0.02, 0.30)
  let call_and_put s k t =
    let spread = vol * f32.sqrt t
    let d1 = (f32.log (s / k) + (rate + 0.5 * vol * vol) * t) / spread
    let (c1, c2) = (cnd d1, cnd (d1 - spread))
    let discounted = k * f32.exp (-rate * t)
    in (s * c1 - discounted * c2, discounted * (1 - c2) - s * (1 - c1))
  in unzip (map3 call_and_put price strike years)

entry mandelbrot (re: []f32) (im: []f32) =
  let escape b a =
    let (_, _, steps) =
      loop (x, y, steps) = (0, 0, 0i32) while steps < 255 && x * x + y * y <= 4 do
        (x * x - y * y + a, 2 * x * y + b, steps + 1)
    in steps
  in map (\b -> map (escape b) re) im

entry nbody [n] (x: [n]f32) (y: [n]f32) (z: [n]f32) (mass: [n]f32) =
  let pull (xi, yi, zi) xj yj zj m =
    let (dx, dy, dz) = (xj - xi, yj - yi, zj - zi)
    let inv = 1 / f32.sqrt (dx * dx + dy * dy + dz * dz + 0.01)
    let s = m * inv * inv * inv
    in (dx * s, dy * s, dz * s)
  let force body =
    let (fx, fy, fz) = unzip3 (map4 (pull body) x y z mass)
    in (f32.sum fx, f32.sum fy, f32.sum fz)
  in unzip3 (map force (zip3 x y z))

entry histogram (x: []i32) = hist (+) 0i32 256 (map i64.i32 x) (map (const 1) x)

entry spmv (start: []i32) (col: []i32) (value: []f32) (x: []f32) =
  let row first end = #[unsafe] loop total = 0 for k in first..<end do total + value[k] * x[col[k]]
  in tabulate (length start - 1) (\r -> #[unsafe] row start[r] start[r + 1])

entry stencil [h] [w] (a: [h][w]f32) =
  let at r c = #[unsafe] a[clamp h r, clamp w c]
  in tabulate_2d h w (\r c -> 0.2 * (at (r - 1) c + at (r + 1) c + at r (c - 1) + at r c + at r (c + 1)))

def taps (at: i64 -> f32) = 0.0625 * (at (-2) + at 2) + 0.25 * (at (-1) + at 1) + 0.375 * at 0

entry blur [h] [w] (a: [h][w]f32) =
  let blurred_row r =
    let tall = tabulate w (\c -> taps (\k -> #[unsafe] a[clamp h (r + k), c]))
    in tabulate w (\c -> taps (\k -> #[unsafe] tall[clamp w (c + k)]))
  in tabulate h blurred_row

entry softmax (x: [][]f32) =
  let of_row row =
    let largest = f32.maximum row
    let e = map (\v -> f32.exp (v - largest)) row
    let total = f32.sum e
    in map (/ total) e
  in map of_row x

entry matmul [m] [k] [n] (a: [m][k]f32) (b: [k][n]f32) =
  let columns = manifest (transpose b)
  in map (\row -> map (dot_product row) columns) a

-- One pass of a radix sort by bytes. Each chunk counts its digits, and then numbers its keys from its offsets.
def sort_by_byte [n] (shift: u32) (keys: [n]u32) : [n]u32 =
  #[unsafe]
  let chunks = 64
  let size = (n + chunks - 1) / chunks
  let filled chunk = i64.max 0 (i64.min size (n - chunk * size))
  let digit chunk i = i64.u32 ((keys[chunk * size + i] >> shift) & 255)
  let count chunk =
    loop counts = replicate 256 0i64 for i < filled chunk do
      let d = digit chunk i
      in counts with [d] = counts[d] + 1
  let counts = flatten (transpose (tabulate chunks count))
  let offsets = transpose (unflatten (map2 (-) (scan (+) 0 counts) counts))
  let number chunk =
    let (places, _) =
      loop (places, next) = (replicate size (-1), copy offsets[chunk]) for i < filled chunk do
        let d = digit chunk i
        let place = next[d]
        in (places with [i] = place, next with [d] = place + 1)
    in places
  in scatter (#[scratch] replicate n 0) (take n (flatten (tabulate chunks number))) keys

entry sort (x: []u32) = loop keys = x for shift in [0, 8, 16, 24] do sort_by_byte shift keys

-- Whole rows are added up, since summing each column by itself would walk across them.
entry colsum [h] [w] (x: [h][w]f32) = reduce_comm (map2 (+)) (replicate w 0) x

entry grey (rgb: [][][3]u8) =
  let weigh (p: [3]u8) = u8.u16 ((77 * u16.u8 p[0] + 150 * u16.u8 p[1] + 29 * u16.u8 p[2] + 128) >> 8)
  in map (map weigh) rgb

entry heat [d] [h] [w] (u: [d][h][w]f64) =
  let at z y x = #[unsafe] u[clamp d z, clamp h y, clamp w x]
  let faces z y x =
    at (z - 1) y x + at (z + 1) y x + at z (y - 1) x + at z (y + 1) x + at z y (x - 1) + at z y (x + 1)
  in tabulate_3d d h w (\z y x -> 0.4 * at z y x + 0.1 * faces z y x)

entry argmin [m] [n] (costs: [m][n]f32) =
  let lesser (a, i) (b, j) = if b < a then (b, j) else (a, i)
  in map (\row -> (reduce lesser (f32.highest, 0) (zip row (iota n))).1) costs

entry tally [n] (keys: [n]u32) (amounts: [n]i64) (bins: i64) = hist (+) 0 bins (map i64.u32 keys) amounts

entry segscan [n] (starts: []i32) (x: [n]f64) =
  let is_first = spread n false (map i64.i32 starts) (map (const true) starts)
  let add (a_restarts, a) (b_restarts, b) = (a_restarts || b_restarts, if b_restarts then b else a + b)
  in map (.1) (scan add (false, 0) (zip is_first x))

-- The parity is unpredictable, so a mask chooses the next value, not a branch.
entry collatz (xs: []u64) =
  let next (v: u64) = let odd = -(v & 1) in ((3 * v + 1) & odd) | ((v >> 1) & !odd)
  in map (\x -> (loop (v, steps) = (x, 0i32) while v > 1 do (next v, steps + 1)).1) xs

-- These come last, because their names hide Futhark's own functions.

entry filter (x: []f32) = filter (> 0) x

entry scan (x: []i32) = scan (+) 0 x

entry transpose (a: [][]f32) = transpose a
