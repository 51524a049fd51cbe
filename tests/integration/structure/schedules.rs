//! Each way to write a nest gets the schedule that it should, and under any schedule gives what the interpreter does.

use super::explain;
use crate::support::{Configuration, Layout, Likeness, run};
use accel::backend::Explanation;

/// A program, the shapes of its `f64` inputs, and what its plan must and must not say.
struct Case {
    source: &'static str,
    shapes: &'static [&'static [i64]],
    says: &'static [&'static str],
    lacks: &'static [&'static str],
}

fn check(cases: &[Case]) {
    let reference = Configuration::new("interp");
    let others = ["native:threads=3", "native:threads=3,random_schedules=1", "native:threads=2,random_schedules=2"];
    for Case { source, shapes, says, lacks } in cases {
        let plan = explain("native", source, Explanation::Plan);
        says.iter().for_each(|text| assert!(plan.contains(text), "no `{text}` for {source}\n{plan}"));
        lacks.iter().for_each(|text| assert!(!plan.contains(text), "`{text}` for {source}\n{plan}"));

        let mut inputs = Vec::new();
        for (number, shape) in shapes.iter().enumerate() {
            let (size, extents) = (shape.iter().product::<i64>(), format!("{shape:?}").replace(['[', ']'], ""));
            let elements = format!("generate({size}, |t| f64((t * t + 7 * {number}) % 31 + 1) / 32)");
            let maker = reference.build(&format!("pub fn f() {{ reshape(({extents}), {elements}) }}"), "").unwrap();
            inputs.extend(run(&maker, &[], Layout::Dense).unwrap());
        }
        let outcome =
            |configuration: &Configuration| run(&configuration.build(source, "").unwrap(), &inputs, Layout::Dense);
        let expected = outcome(&reference);
        for name in others {
            match (&expected, outcome(&Configuration::new(name))) {
                (Ok(expected), Ok(actual)) => {
                    for (expected, actual) in expected.iter().zip(&actual) {
                        assert_eq!(expected.mismatch(actual, Likeness::Within(1e-9)), None, "on {name}: {source}");
                    }
                }
                (Err(expected), Err(actual)) => assert_eq!(expected.message, actual.message, "on {name}: {source}"),
                (expected, actual) => {
                    panic!("on {name}: {source}\n{:?} against {:?}", actual.err(), expected.as_ref().err())
                }
            }
        }
    }
}

const MATRICES: &[&[i64]] = &[&[29, 19], &[19, 37]];

#[test]
fn every_spelling_of_a_product_is_blocked() {
    let blocked =
        |source, shapes| Case { source, shapes, says: &["packed and blocked"], lacks: &["temporary", "kernel 1"] };
    let images: &[&[i64]] = &[&[2, 9, 8, 3], &[3, 3, 3, 5]];
    check(&[
        blocked("pub fn f(a: f64[m, k], b: f64[k, n]) { generate((m, n), |i, j| { var s = b[0, j]; for l in 0..k { s -= a[i, l] * b[l, j]; } s }) }", MATRICES),
        blocked("pub fn f(a: f64[m, k], b: f64[k, n]) { generate(m, |i| { var s = fill(n, 1.0); for l in 0..k { s += a[i, l] * b[l]; } s }) }", MATRICES),
        blocked("pub fn f(a: f64[m, k], b: f64[k, n]) { generate((m, n), |i, j| sum(a[i] * b[.., j]) * minimum(a[i] + b[.., j])) }", MATRICES),
        blocked("pub fn f(a: f64[m, p, q], b: f64[p, q, n]) { generate((m, n), |i, j| sum(generate(p, |x| sum(a[i, x] * b[x, .., j])))) }", &[&[26, 5, 7], &[5, 7, 18]]),
        blocked("pub fn f(a: f64[m, k], b: f64[p, k, n]) { generate((m, p, n), |i, h, j| sum(a[i] * b[h, .., j])) }", &[&[14, 9], &[3, 9, 17]]),
        blocked(
            "pub fn f(a: f64[m, k], b: f64[k, n]) {
                var c = fill((m, n), 0.0);
                for i in 0..m { for l in 0..k { for j in 0..n { c[i, j] += a[i, l] * b[l, j]; } } }
                c
            }",
            MATRICES,
        ),
        blocked(
            "pub fn f(x: f64[n, h, w, c], v: f64[k, k, c, f]) {
                generate((n, h - k + 1, w - k + 1, f), |b, i, j, o| fold_all(+, 0, x[b, i..i + k, j..j + k] * v[.., .., .., o]))
            }",
            images,
        ),
        blocked(
            "pub fn f(x: f64[n, h, w, c], v: f64[k, k, c, f]) {
                let (r, s) = (h - k + 1, w - k + 1);
                let patches = generate((n, r, s, k, k, c), |b, i, j, di, dj, ch| x[b, i + di, j + dj, ch]);
                reshape((n, r, s, f), matmul(reshape((n * r * s, k * k * c), patches), reshape((k * k * c, f), v))) + 1
            }",
            images,
        ),
    ]);
}

#[test]
fn a_guard_on_the_indices_is_a_triangle() {
    let triangle = |source| Case { source, shapes: &[&[41, 13]], says: &["over a triangle"], lacks: &["temporary"] };
    check(&[
        triangle("pub fn f(a: f64[n, k]) { generate((n, n), |i, j| select(j > i, 1, 2 * sum(a[i] * a[j]))) }"),
        // The columns go on past the rows of `a`, which only the guard keeps from being read.
        triangle("pub fn f(a: f64[n, k]) { generate((n, n + 40), |i, j| if j <= i { sum(a[i] * a[j]) } else { 0 }) }"),
        triangle(
            "pub fn f(a: f64[n, k]) { let p = matmul(a, transpose(a)); generate((n, n), |i, j| if i + j < n { 1 } else { p[i, j] }) }",
        ),
        triangle(
            "pub fn f(a: f64[n, k]) { generate(n, |i| { var r = fill(n, 2.0); for l in 0..k { r[..i + 1] += a[i, l] * a[..i + 1, l]; } r }) }",
        ),
    ]);
}

#[test]
fn producers_are_computed_a_tile_at_a_time() {
    let tiled = |source, shapes| Case { source, shapes, says: &["kernel 0: tiles"], lacks: &["temporary", "kernel 1"] };
    let attention: &[&[i64]] = &[&[53, 6], &[21, 6], &[21, 9]];
    check(&[
        tiled(
            "pub fn f(q: f64[m, d], k: f64[n, d], v: f64[n, e]) {
                generate(m, |i| { let s = sum(k * q[i]); let w = exp(s - maximum(s)); generate(e, |j| sum(w * v[.., j])) / sum(w) })
            }",
            attention,
        ),
        tiled("pub fn f(q: f64[m, d], k: f64[n, d], v: f64[n, e]) { matmul(softmax(matmul(q, transpose(k))), v) }", attention),
        tiled("pub fn f(a: f64[m, k], b: f64[k, n]) { argmin(matmul(a, b)) }", MATRICES),
        tiled("pub fn f(a: f64[m, n]) { stencil(|x| x[-2, 0] - x[1, 1] * x[0, -1], Clamp, exp(sin(a))) }", &[&[47, 11]]),
        tiled("pub fn f(a: f64[n]) { let t = exp(sin(a)); t[2..] * t[..n - 2] - t[1..n - 1] }", &[&[777]]),
    ]);
}

#[test]
fn a_fold_of_a_product_stores_only_its_rows() {
    let source = "pub fn f(a: f64[m, k], b: f64[k, n]) { maximum(flatten(matmul(a, b))) }";
    check(&[Case { source, shapes: MATRICES, says: &["kernel 0: tiles", "packed"], lacks: &["temporary f64[_, _]"] }]);
}

#[test]
fn nothing_costly_is_computed_twice() {
    check(&[
        Case {
            source: "pub fn f(x: f64[m, n]) { generate((m, n), |i, j| x[i, j] / sum(x[i])) }",
            shapes: &[&[5, 300]],
            says: &["lanes on the inner loops"],
            lacks: &["temporary"],
        },
        Case {
            source: "pub fn f(x: f64[m, n]) { generate((m, n), |i, j| x[i, j] / sum(x[.., j])) }",
            shapes: &[&[23, 31]],
            says: &["the reduction outside"],
            lacks: &[],
        },
        Case {
            source: "pub fn f(a: f64[m, n], w: f64[k, k]) {
                stencil(|x| fold_all(+, 0, generate((k, k), |i, j| w[i, j] * x[i - k / 2, k / 2 - j])), Mirror, a)
            }",
            shapes: &[&[19, 23], &[5, 5]],
            says: &["would compute each element many times"],
            lacks: &[],
        },
        Case {
            source: "pub fn f(a: f64[m, n]) { let t = sum(a); generate(n, |j| sum(a[.., j] * t)) }",
            shapes: &[&[150, 21]],
            says: &["the reduction outside"],
            lacks: &[],
        },
    ]);
}

#[test]
fn axes_collapse_between_their_edges() {
    check(&[Case {
        source: "pub fn f(a: f64[h, w, c]) { stencil(|x| x[0, -2, 0] - 2 * x[1, 0, 0] + x[0, 1, 0], Mirror, a) }",
        shapes: &[&[5, 43, 3]],
        says: &["on j*k between the edges"],
        lacks: &[],
    }]);
}

#[test]
fn loops_whose_trips_are_independent_are_parallel() {
    let parallel = |source, shapes| Case {
        source,
        shapes,
        says: &["lanes on"],
        lacks: &["threads on its tiles", "loop over kernels"],
    };
    check(&[
        parallel("pub fn f(x: f64[n]) { var y = fill(n, 0.0); for i in 0..n { y[i] = exp(x[i]); } y }", &[&[99]]),
        parallel(
            "pub fn f(a: f64[m, n]) {
                var (x, y, count) = (a, a + 1, 0);
                for i in 1..m { for j in 0..n { let old = x[i, j]; if old > 0.5 { x[i, j] = y[i, j]; count += 1; } y[i, j] = old; } }
                (x, y, count)
            }",
            &[&[13, 21]],
        ),
        parallel("pub fn f(a: f64[m, n]) { var x = a; for t in 0..n { x[1..m - 1, 2..] += a[2.., ..n - 2] * f64(t); } x }", &[&[9, 21]]),
        parallel("pub fn f(x: f64[n]) { var y = x; for i in 0..n { var v = x[i]; while v < 9 { v *= 2; } y[i] = v; } y }", &[&[99]]),
        parallel("pub fn f(x: f64[n]) { var h = fill(8, 0); for i in 0..n { h[i64(x[i] * 32) & 7] += i; } h }", &[&[99]]),
        parallel(
            "pub fn f(a: f64[m, n, levels]) { var x = a; for k in 1..levels { x[.., .., k] += 0.5 * x[.., .., k - 1]; } x }",
            &[&[4, 9, 11]],
        ),
    ]);
}

#[test]
fn a_parallel_loop_reports_the_error_of_its_first_trip_that_fails() {
    let fails = |source| Case { source, shapes: &[&[300]], says: &["lanes on"], lacks: &[] };
    check(&[
        fails("pub fn f(x: f64[n]) { var y = x; for i in 0..n { y[i] = x[3 * i - 1 + 1] + x[2 * i]; } y }"),
        fails("pub fn f(x: f64[n]) { var y = x; for i in 0..n { y[i] = x[i64(x[i] * 32) * i]; } y }"),
    ]);
}

#[test]
fn dependent_loops_run_as_wavefronts() {
    let tiled = |source| Case { source, shapes: &[&[23, 29]], says: &["threads on its tiles"], lacks: &[] };
    check(&[
        tiled(
            "pub fn f(a: f64[m, n]) {
                var x = a;
                for i in 1..m - 1 { for j in 1..n - 2 { x[i, j] = (x[i - 1, j + 2] + x[i, j - 1] + x[i + 1, j - 1]) / 3; } }
                x
            }",
        ),
        tiled("pub fn f(a: f64[m, n]) { var x = a; for i in 0..m { for j in 1..n { x[i, j] -= 0.5 * x[i, j - 1]; } } x }"),
        tiled("pub fn f(a: f64[m, n]) { var x = a; for i in 0..m { for j in 1..min(i, n) { x[i, j] *= x[i, j - 1]; } } x }"),
    ]);
}

#[test]
fn steps_in_time_are_tiled() {
    let tiled =
        |source, shapes| Case { source, shapes, says: &["threads on its tiles"], lacks: &["loop over kernels"] };
    let grid: &[&[i64]] = &[&[83, 9]];
    check(&[
        tiled("pub fn f(a: f64[m, n]) { var x = a; for _ in 0..n { x = stencil(|w| (w[-1, 0] + w[2, 1]) / 2, Clamp, x); } x }", grid),
        tiled(
            "pub fn f(a: f64[m, n]) {
                var (old, x) = (a, a * a);
                for _ in 0..n + 1 { (old, x) = (x, stencil(|w| (w[-1, 0] + w[1, 0]) / 2, 0, x) - old / 2); }
                (old, x)
            }",
            grid,
        ),
        tiled(
            "pub fn f(a: f64[m, n]) {
                var (e, h) = (a, a + 1);
                for t in 0..n { e[0] = f64(t); e[1..] -= (h[1..] - h[..m - 1]) / 2; h[..m - 1] -= (e[1..] - e[..m - 1]) / 2; }
                (e, h)
            }",
            grid,
        ),
        tiled("pub fn f(a: f64[m, n]) { var x = a[0]; for row in a { x = row + stencil(|w| min(w[-1], w[1]), Clamp, x); } x }", &[&[7, 1500]]),
        tiled(
            "pub fn f(a: f64[n, n]) {
                var x = generate((n, n), |i, j| a[i, j] + if i == j { 50 } else { 0 });
                for k in 0..n - 1 {
                    for i in k + 1..n { x[i, k] /= x[k, k]; for j in k + 1..n { x[i, j] -= x[i, k] * x[k, j]; } }
                }
                x
            }",
            &[&[27, 27]],
        ),
    ]);
}

#[test]
fn steps_that_write_their_pivot_row_are_tiled() {
    let tiled =
        |source, shapes| Case { source, shapes, says: &["threads on its tiles"], lacks: &["loop over kernels"] };
    let square: &[&[i64]] = &[&[27, 27]];
    check(&[
        // The weights are negative, so that the pivot row changes in its own step.
        tiled(
            "pub fn f(a: f64[n, n]) {
                var d = a - 0.1;
                for k in 0..n { d = generate((n, n), |i, j| min(d[i, j], (d[i, k] + d[k, j]) / 2 - 0.1)); }
                d
            }",
            square,
        ),
        tiled(
            "pub fn f(a: f64[n, n]) {
                var x = generate((n, n), |i, j| a[i, j] + if i == j { 50 } else { 0 });
                for k in 0..n {
                    var factors = x[.., k];
                    let scale = 1 / factors[k];
                    factors[k] = 0;
                    x[.., k] = 0;
                    x[k, k] = 1;
                    x[k] *= scale;
                    x -= generate((n, n), |i, j| factors[i] * x[k, j]);
                }
                x
            }",
            square,
        ),
        tiled(
            "pub fn f(a: f64[n, n]) {
                var x = generate((n, n), |i, j| a[i, j] + if i == j { 50 } else { 0 });
                for k in 0..n - 1 {
                    x[k + 1.., k] /= x[k, k];
                    let (column, row) = (compute(x[k + 1.., k]), compute(x[k, k + 1..]));
                    x[k + 1.., k + 1..] -= generate((n - k - 1, n - k - 1), |i, j| column[i] * row[j]);
                }
                x
            }",
            square,
        ),
        tiled(
            "pub fn f(a: f64[m, n]) {
                var (x, b) = (a + 1, a[.., 0] + 2);
                for k in 2..n { b[k] /= x[k, k]; x[k] /= x[k, k]; b[k + 1..] -= x[k + 1.., k] * b[k] / 8; x -= x[k] / 64; }
                (x, b)
            }",
            &[&[31, 13]],
        ),
    ]);
}

#[test]
fn a_step_may_set_single_elements() {
    let source = "pub fn f(a: f64[m, n]) {
        var (e, h) = (a, a + 1);
        for t in 0..n { e[40, 2] = f64(t); e[1..] -= (h[1..] - h[..m - 1]) / 2; h[..m - 1] -= (e[1..] - e[..m - 1]) / 2; }
        (e, h)
    }";
    check(&[Case { source, shapes: &[&[83, 9]], says: &["threads on its tiles"], lacks: &["loop over kernels"] }]);
}

#[test]
fn a_slice_that_starts_anywhere_is_updated_or_padded() {
    let case = |source| Case { source, shapes: &[&[301]], says: &["lanes on"], lacks: &[] };
    check(&[
        case(
            "pub fn f(a: f64[n]) { var x = a; for t in 0..40 { let w = 7 * t; x[w..] = max(x[w..], x[..n - w] + 0.1); } x }",
        ),
        case(
            "pub fn f(a: f64[n]) { let w = i64(a[5] * 150); generate(3 * n, |i| if w <= i && i < w + n { a[i - w] } else { 0 }) }",
        ),
        case("pub fn f(a: f64[n]) { generate((n, n), |i, j| if j < 2 * i - 100 { a[j] * a[i] } else { a[i] }) }"),
    ]);
}

#[test]
fn a_stage_of_a_tile_overwrites_only_what_is_no_longer_read() {
    let tiled = |source| Case { source, shapes: MATRICES, says: &["kernel 0: tiles"], lacks: &[] };
    check(&[
        tiled(
            "pub fn f(a: f64[m, k], b: f64[k, n]) {
                let s = matmul(a, b);
                matmul(generate(m, |i| exp(reverse(s[i]) - maximum(s[i]))), transpose(b))
            }",
        ),
        tiled(
            "pub fn f(a: f64[m, k], b: f64[k, n]) {
                let s = matmul(a, b);
                matmul(softmax(s), transpose(b)) + matmul(s, transpose(b))
            }",
        ),
    ]);
}

#[test]
fn a_sum_of_short_vectors_stores_none_of_them() {
    let case = |source, shapes| Case { source, shapes, says: &["lanes on"], lacks: &["temporary", "stores f64[_"] };
    check(&[
        case(
            "pub fn f(x: f64[n, 3]) { generate(n, |i| sum(generate(n, |j| { let d = x[j] - x[i]; d / (sum(d * d) + 1) }), 0)) }",
            &[&[41, 3]],
        ),
        case(
            "pub fn f(x: f64[n, 3]) { let d = x - expand_dims(x, 1); sum(d * expand_dims(pow(sum(d * d) + 1, -1.5)), 1) }",
            &[&[41, 3]],
        ),
        case(
            "pub fn f(x: f64[n]) { sum(generate(n, |i| { let t = exp(x[i]); [1, t, t * t, x[i], x[i] * t] }), 0) }",
            &[&[99]],
        ),
    ]);
}

#[test]
fn what_only_looks_costly_is_not_stored() {
    check(&[
        // Each plane is read once.
        Case {
            source: "pub fn f(a: f64[3, n]) { let t = exp(sin(a)); t[0] * t[1] - t[2] }",
            shapes: &[&[3, 41]],
            says: &["kernel 0"],
            lacks: &["temporary", "kernel 1"],
        },
        // The means are stored, so the deviations are cheap.
        Case {
            source: "pub fn f(a: f64[m, n]) { let d = a - mean(a, 0); (sum(d * d, 0), 2 * d) }",
            shapes: &[&[9, 41]],
            says: &["the reduction outside"],
            lacks: &["computing it in each would cost more"],
        },
        Case {
            source: "pub fn f(a: f64[m, n]) { (a - expand_dims(mean(a))) / expand_dims(stddev(a)) }",
            shapes: &[&[9, 41]],
            says: &["kernel 0"],
            lacks: &["temporary", "kernel 1"],
        },
    ]);
}

#[test]
fn short_rows_of_unknown_length_get_a_lane_each() {
    let source = "pub fn f(x: f64[n, d]) { generate(n, |i| x[i] / sum(x[i])) }";
    let case = |shapes| Case { source, shapes, says: &["if an inner length is at most"], lacks: &["temporary"] };
    check(&[case(&[&[301, 3]]), case(&[&[301, 9]])]);
}

#[test]
fn a_trip_may_read_what_a_later_one_overwrites() {
    let case = |source, says| Case { source, shapes: &[&[301]], says, lacks: &[] };
    let (parallel, sequential) = (&["lanes on"], &["one thread, one lane"]);
    check(&[
        case("pub fn f(a: f64[n]) { var x = a; for i in 0..n - 1 { x[i] += x[i + 1]; } x }", parallel),
        case("pub fn f(a: f64[n]) { var x = a; for i in n - 1..1 by -1 { x[i] += x[i - 2]; } x }", parallel),
        case("pub fn f(a: f64[n]) { var x = a; for i in 1..n { x[i] += x[i - 1]; } x }", sequential),
        case(
            "pub fn f(a: f64[n]) { var (x, y) = (a, a); for i in 0..n - 1 { x[i] = y[i]; y[i] += x[i + 1]; } (x, y) }",
            sequential,
        ),
    ]);
}

#[test]
fn an_element_updates_its_row_across_the_lanes() {
    let case = |source| Case { source, shapes: &[&[5, 301]], says: &["permute at"], lacks: &[] };
    check(&[
        case(
            "pub fn f(a: f64[m, n]) { generate(m, |i| { var v = a[i] + 1; for s in n - 1..0 by -1 { v[..s] = (v[..s] + v[1..s + 1]) / 2; } v[0] }) }",
        ),
        case(
            "pub fn f(a: f64[m, n]) { generate(m, |i| { var v = a[i] + 1; for s in n - 1..0 by -1 { for j in 0..s { v[j] = (v[j] + v[j + 1]) / 2; } } v[0] }) }",
        ),
    ]);
}

#[test]
fn a_product_stays_one_whatever_reads_it() {
    let source = "pub fn f(a: f64[m, k], b: f64[k, n]) {
        let p = generate((m, n), |i, j| sum(a[i] * b[.., j]));
        generate((m / 2, n / 2), |i, j| fold_all(max, 0, p[2 * i..2 * i + 2, 2 * j..2 * j + 2]))
    }";
    check(&[Case { source, shapes: MATRICES, says: &["packed and blocked"], lacks: &[] }]);
}

#[test]
fn an_element_multiplies_small_matrices_without_packing_them() {
    let source =
        "pub fn f(a: f64[m, n, n]) { generate(m, |i| { var p = a[i]; for j in 0..i { p = matmul(p, a[j]); } p }) }";
    let case = |shapes| Case { source, shapes, says: &["at most 12: ", "packed and blocked"], lacks: &[] };
    check(&[case(&[&[4, 5, 5]]), case(&[&[3, 13, 13]])]);
}

#[test]
fn a_loop_is_cut_after_the_trip_that_writes_what_all_read() {
    // The weights are negative, so that the element changes.
    let case = |source| Case { source, shapes: &[&[27, 27]], says: &["permute at"], lacks: &[] };
    check(&[
        case(
            "pub fn f(a: f64[n, n]) {
                var d = a - 0.1;
                for k in 0..n { for i in 0..n { for j in 0..n { d[i, j] = min(d[i, j], (d[i, k] + d[k, j]) / 2 - 0.1); } } }
                d
            }",
        ),
        case("pub fn f(a: f64[n, n]) { var x = a + 1; for j in n - 1..0 by -1 { x[0, j] /= x[0, n / 2]; } x }"),
    ]);
}

#[test]
fn a_loop_over_part_of_a_row_moves_inside() {
    let source = "pub fn f(a: f64[n, m]) {
        var c = fill((n, n), 1.0);
        for i in 0..n { for k in 0..m { c[i, ..i + 1] += a[..i + 1, k] * a[i, k]; } }
        c
    }";
    check(&[Case { source, shapes: &[&[23, 9]], says: &["generate at"], lacks: &[] }]);
}

#[test]
fn a_periodic_neighbour_needs_no_division_inside_a_row() {
    let case = |source, shapes| Case { source, shapes, says: &["between the edges"], lacks: &[] };
    let source = "pub fn f(a: f64[n, c]) { generate((n, c), |i, j| a[(i + 2) % n, j] - a[(i + n - 1) % n, j]) }";
    check(&[case(source, &[&[43, 3]]), case(source, &[&[1, 3]])]);
}

#[test]
fn a_guarded_update_in_an_element_stores_nothing_for_each_trip() {
    let source = "pub fn f(a: f64[m, n]) {
        generate(m, |i| { var x = a[i]; for j in 0..m * n { if j + 1 < n { x[j] = x[j + 1]; } } x })
    }";
    check(&[Case { source, shapes: &[&[5, 7]], says: &["kernel 0"], lacks: &["bool[_]"] }]);
}

#[test]
fn tiles_of_nothing_take_no_time() {
    let source =
        "pub fn f(m: i64, n: i64) { let t = generate((m, n), |i, j| exp(sin(f64(i * j)))); t[1..] + t[..m - 1] }";
    assert!(explain("native", source, Explanation::Plan).contains("kernel 0: tiles"));
    let native = Configuration::new("native");
    let extents = run(&native.build("pub fn f() { (10000000000000001, 0) }", "").unwrap(), &[], Layout::Dense).unwrap();
    let results = run(&native.build(source, "").unwrap(), &extents, Layout::Dense).unwrap();
    assert_eq!(results[0].shape, [10_000_000_000_000_000, 0]);
}
