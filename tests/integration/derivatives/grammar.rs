//! The programs whose derivatives are checked: expressions that are smooth almost everywhere, and that stay small.
//!
//! A production is source text with holes. `<S>`, `<V>` and `<M>` are a float, a vector of `n` and a matrix of `n` by `n`,
//! and `<I>` is an index below `n`. A hole lists the names that it may use, with their sorts: `<S i:I a:V>`. A name that
//! starts with `@` gets a number, so that it hides no other.

use crate::differential::choices::Choices;

const SCALARS: &[&str] = &[
    "(<S> + <S>)",
    "(<S> - <S>)",
    "(<S> * <S>)",
    "(<S> / (2 + sin(<S>)))",
    "fma(<S>, <S>, -<S>)",
    "tanh(<S>)",
    "exp(cos(<S>))",
    "sqrt(1 + abs(<S>))",
    "log(hypot(1, <S>))",
    "pow(2 + sin(<S>), cos(<S>))",
    "atan2(<S>, 2 + erf(<S>))",
    "max(<S>, <S>)",
    "clamp(<S>, -0.41, 0.53)",
    "select(<S> > 0.137, <S>, <S>)",
    "{ let @a = <S>; select(@a > 0.137, sqrt(@a), <S @a:S>) }",
    "(if <S> > 0.137 { <S> } else { <S> })",
    "{ let @a = <S>; <S @a:S> * @a }",
    "{ let @a = <V>; <S @a:V> + @a[<I>] }",
    "imag(exp(complex(sin(<S>), <S>)) / complex(2, <S>))",
    "(<V>)[<I>]",
    "(<M>)[<I>, <I>]",
    "sum(<V>)",
    "sum((<V>)[..<I>])",
    "sum(generate(<I> + 1, |@i| <S @i:I>))",
    "fold_all(+, <S>, <M>)",
    "maximum(<V>)",
    "fold(min, <S>, <V>)",
    "maximum(zip(at, <V>)).1",
    "product(sin(<V>))",
    "{ let @c = 0.3 * sin(<S>); fold(|a, b| a + b + @c * a * b, sin(<S>), sin(<V>)) }",
    "fold1(|f, g| (f.0 * g.0, f.1 * g.0 + g.1), zip(cos(<V>), <V>)).1",
    "sum(filter(|e| e > 0.137, <V>) * 2)",
    "{ let @a = <V>; sum(compact(@a > 0.137, log(@a))) }",
    "sum(expand(|e| e.0, |e, k| sin(e.1 * f64(k + 1)), zip(at, <V>)))",
    "{ var @a = <S>; for @i in 0..n { @a += <S @i:I>; } @a }",
    "{ var @a = <S>; for @i in 0..<I> { @a = sin(@a) + <S @i:I @a:S> / 4; } @a }",
    "{ var (@a, @b) = (<S>, w[0]); for @i in 0..n { if at[@i] > 0 { @a -= @b * <S @i:I>; } @b *= w[@i]; } @a }",
    "{ var (@a, @b) = (<S>, <S>); for _ in 0..n { (@a, @b) = (@a + @b * x[1], sin(@b * s + m[0, <I>])); } @a }",
    "{ var (@a, @b) = (<S>, <S>); for _ in 0..3 { (@a, @b) = (@b, sin(<S @a:S @b:S>)); } @a }",
    "{ var @a = sin(<S>); while @a < 2 { @a += 1.1 + sin(<S @a:S>) / 2; } @a }",
    "{ var @a = <S>; for @i in 0..n { if <S @i:I> > 0.437 { break; } @a = cos(@a); } @a }",
    "{ var @a = <V>; for _ in 1..n { @a = sin(@a[1..] * @a[0] + <S>); } @a[0] }",
    "grad(|@a| <S @a:S> * sin(@a), <S>)",
    "jvp(|@a| <S @a:V> * sum(sin(@a)), <V>, <V>).1",
    "custom_vjp(|a| sin(a), |a, y, dy| dy * cos(a), <S>)",
    "logsumexp(<V>)",
    "sort((<V>)[..<I> + 1])[0]",
    "sum(scanl1(*, cos(filter(|e| e > 0.137, <V>))))",
    "{ let @a = <S>; match if @a > 0.137 { Some(log(@a)) } else { None } { Some(v) => v, None => <S> } }",
];

const VECTORS: &[&str] = &[
    "(<V> + <V>)",
    "(<V> * <V>)",
    "(<V> * <S>)",
    "sin(<V>)",
    "generate(n, |@i| <S @i:I>)",
    "generate(n, |@i| <S @i:I> * x[@i])",
    "map(|@a, @b| <S @a:S @b:S>, <V>, <V>)",
    "{ let @a = <V>; <V @a:V> * @a }",
    "{ let @a = <M>; <V @a:M> + @a[<I>] }",
    "compute(<V>)",
    "(if <S> > 0.137 { <V> } else { <V> })",
    "reverse(<V>)",
    "gather(at, <V>)",
    "(<M>)[<I>]",
    "(<M>)[.., <I>]",
    "diagonal(<M>)",
    "flatten(<M>)[0..n * n by n]",
    "{ let @a = flatten(compute(<M>)); generate(n, |i| @a[i * <I>] + @a[2 * i]) }",
    "{ let @a = concat(<V>, <V>); generate(n, |i| sum(generate(n, |k| @a[i + k] * x[k]))) }",
    "concat((<V>)[1..], [<S>])",
    "sum(<M>)",
    "sum(<M>, 0)",
    "minimum(<M>, 0)",
    "product(cos(<M>))",
    "stencil(|u| u[-1] * u[0] + sin(u[2]), Clamp, <V>)",
    "stencil(|u| u[-2] - u[1] * u[0], Wrap, <V>)",
    "stencil(|u| u[-1] * u[3], Mirror, <V>)",
    "stencil(|u| u[-1] * u[1], <S>, <V>)",
    "{ let @a = <V>; generate(n, |i| @a[(i + n - 1) % n] * @a[mod_floor(i + 1, n)]) }",
    "scanl1(+, <V>)",
    "prescanr(*, sin(<S>), sin(<V>))",
    "scanl1(max, <V>)",
    "scanr1(|f, g| (f.0 * g.0, f.1 * g.0 + g.1), zip(cos(<V>), <V>)).1",
    "postscanl_seg(*, cos(<S>), cos(<V>), [0, at[0], n])",
    "fold_seg(+, <S>, <V>, concat(sort(at), [n]))",
    "fold_seg(max, <S>, <V>, concat(sort(at), [n]))",
    "fold_seg(*, 1, cos(<V>), concat(sort(at), [n]))",
    "permute(+, <V>, at, <V>, w > -0.5)",
    "permute(*, cos(<V>), at, cos(<V>), w > -0.5)",
    "permute(max, <V>, at, <V>)",
    "scatter(<V>, argsort(at), <V>, w > -0.5)",
    "sort(<V>)",
    "sort_by_key(w, <V>).1",
    "real(ifft(complex(<V>, <V>))) + imag(fft(cf64(x)))",
    "{ var @a = <V>; @a[<I>] = <S @a:V>; @a[<I>] *= sin(<S @a:V>); @a }",
    "{ var @a = <V>; @a[1..] = sin(@a[..n - 1]); @a }",
    "{ var @a = <V>; for @i in 0..n { @a = sin(<V @a:V @i:I>) + @a / 2; } @a }",
    "{ var @a = <V>; for @i in 1..n { @a[@i] = sin(@a[@i - 1] * <S @a:V @i:I>); } @a }",
    "{ var @a = <V>; for @i in 0..n { if at[@i] > 0 { @a[at[@i]] *= cos(<S @a:V>); } @a[0] += sin(@a[@i]); } @a }",
    "{ var @a = <V>; for i in 0..n { for j in 0..i { @a[i] -= sin(@a[j] * m[i, j]); } @a[i] *= cos(<S @a:V>); } @a }",
    "{ var @a = <V>; for @i in 0..n { @a += <V @i:I>; } @a }",
    "{ var @a = <V>; for @i in 0..n { @a = tanh(matmul(<M>, @a)) * sum(sin(@a[@i..])); } @a }",
    "map(|@a| { var @b = <S @a:S>; for @i in 0..n { @b = sin(@b * @a + x[@i]) + <S @i:I @b:S> / 4; } @b * @a }, <V>)",
    "map(|@a| { var @b = sin(@a); while @b < 2 { @b += 1.1 + sin(@b * x[0] + <S @a:S>) / 2; } @b }, <V>)",
    "grad(|@a| <S @a:V> * sum(sin(@a)), <V>)",
    "custom_jvp(|a| exp(a), |a, y, da| y * da, sin(<V>))",
    "softmax(<V>)",
    "{ var @a = <V>; for _ in 0..2 { @a[1..] -= sin(@a[..n - 1] * <S @a:V>); } @a }",
    "{ let @a = <M>; generate(n, |i| sin(@a[at[i], 0]) * @a[at[i], 1]) }",
    "solve(sin(<M>) + 2 * f64(n) * eye(n, n), <V>)",
];

const MATRICES: &[&str] = &[
    "(<M> * <V>)",
    "(<M> - <M>)",
    "cos(<M>)",
    "generate((n, n), |@i, @j| <S @i:I @j:I>)",
    "generate(n, |@i| <V @i:I>)",
    "transpose(<M>)",
    "replicate(n, <V>, 1)",
    "reshape((n, n), reverse(flatten(<M>)))",
    "gather(at, <M>)",
    "(matmul(<M>, <M>) / 2)",
    "scanl1(+, <M>, 0)",
    "scanr1(*, cos(<M>))",
    "sort(<M>)",
    "permute(+, <M>, at, <M>)",
    "stencil(|u| u[-1, 1] * u[0, -1] + u[1, 0], Clamp, <M>)",
    "stencil(|u| u[1, 1] * u[-1, 0], Wrap, <M>)",
    "{ var @a = <M>; for @i in 1..n { @a[@i] = sin(@a[@i - 1] * <V @a:M @i:I>); @a[0, @i] *= @a[@i, 0]; } @a }",
    "{ var @a = <M>; for k in 0..n { @a[k + 1.., k..] -= outer(sin(@a[k + 1.., k] * @a[k, k]), @a[k, k..]) / 2; } @a }",
    "generate((n, n), |@i, @j| { var @a = <S @i:I @j:I>; for k in 0..n { @a = sin(@a * x[k] + m[k, @j] * x[k]); } @a })",
    "jacobian(|@a| <V @a:V> * sin(@a), <V>)",
];

const DEPTH: usize = 4;

pub fn vector(choices: &mut Choices) -> String {
    let names = [("x", 'V'), ("m", 'M'), ("s", 'S')].map(|(name, sort)| (name.to_string(), sort)).into();
    Writer { choices, names, count: 0 }.expression('V', DEPTH)
}

struct Writer<'a> {
    choices: &'a mut Choices,
    /// Those in scope, with their sorts.
    names: Vec<(String, char)>,
    count: usize,
}

impl Writer<'_> {
    fn expression(&mut self, sort: char, depth: usize) -> String {
        let productions = match sort {
            _ if depth == 0 || depth < DEPTH && self.choices.one_in(4) => return self.leaf(sort),
            'S' => SCALARS,
            'V' => VECTORS,
            'M' => MATRICES,
            _ => return self.leaf(sort),
        };
        self.count += 1;
        let production = self.choices.pick(productions).replace('@', &format!("v{}", self.count));
        // The more holes a production has, the smaller each must be.
        let depth = depth.saturating_sub(if production.matches(['S', 'V', 'M']).count() > 2 { 2 } else { 1 });
        let (mut text, mut rest) = (String::new(), &production[..]);
        while let Some(start) = ["<S", "<V", "<M", "<I"].iter().filter_map(|opening| rest.find(opening)).min() {
            let (hole, after) = rest[start + 1..].split_once('>').unwrap();
            let outer = self.names.len();
            for binding in hole.split(' ').skip(1) {
                let (name, sort) = binding.split_once(':').unwrap();
                self.names.push((name.into(), sort.parse().unwrap()));
            }
            text += &rest[..start];
            text += &self.expression(hole[..1].parse().unwrap(), depth);
            self.names.truncate(outer);
            rest = after;
        }
        format!("({text}{rest})")
    }

    /// A name of that `sort`, most often the newest.
    fn name(&mut self, sort: char) -> Option<String> {
        let names: Vec<&String> = self.names.iter().filter(|(_, own)| *own == sort).map(|(name, _)| name).collect();
        let newest = (*names.last()?).clone();
        Some(if self.choices.one_in(2) { self.choices.pick(&names).clone() } else { newest })
    }

    fn leaf(&mut self, sort: char) -> String {
        let index = self.name('I');
        match (sort, self.choices.below(4)) {
            ('I', 0) => format!("at[{}]", index.unwrap_or("0".into())),
            ('I', 1) => format!("(n - 1 - {})", index.unwrap_or("0".into())),
            ('I', _) => index.unwrap_or("1".into()),
            ('S', 0) => format!("{}[{}]", self.name('V').unwrap(), self.leaf('I')),
            ('S', 1) => format!("{}[{}, {}]", self.name('M').unwrap(), self.leaf('I'), self.leaf('I')),
            ('V', 0) => format!("{}[{}]", self.name('M').unwrap(), self.leaf('I')),
            _ => self.name(sort).unwrap(),
        }
    }
}
