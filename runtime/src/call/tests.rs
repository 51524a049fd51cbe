//! Copies and overlap against brute force, and what an executable is given.

use super::Callable;
use crate::array::{Array, Layout, copy, overlap};
use crate::context::Context;
use crate::error::Result;
use crate::executable::{Control, Dense, Executable};
use crate::memory::tests::FakeDevice;
use crate::memory::{Location, Pool};
use crate::scalar::Scalar;
use crate::sched::{Config, Gang};
use crate::signature::{Element, Port, Signature};
use std::collections::HashSet;
use std::sync::{Arc, Mutex};

const I32: Element = Element::Real(Scalar::I32);
const ELEMENTS: [Element; 5] = [
    Element::Real(Scalar::U8),
    Element::Real(Scalar::F16),
    I32,
    Element::Complex(Scalar::F32),
    Element::Complex(Scalar::F64),
];

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    /// The axes in any order and direction, with gaps, but no element twice.
    fn layout(&mut self, element: Element, shape: &[i64]) -> Layout {
        let (mut strides, mut axes, mut next) = (vec![0; shape.len()], Vec::from_iter(0..shape.len()), 1);
        while !axes.is_empty() {
            let axis = axes.remove(self.below(axes.len()));
            next = next * self.pick(&[1, 1, 1, 2]) + self.pick(&[0, 0, 0, 1]);
            strides[axis] = next * self.pick(&[1, 1, -1]);
            next *= shape[axis];
        }
        Layout::new(element, shape, Some(&strides)).unwrap()
    }
}

/// The address of every byte, in row-major order.
fn addresses(array: &Array) -> Vec<*mut u8> {
    let (layout, size) = (array.layout(), array.layout().element().bytes() as i64);
    let axes = layout.shape().iter().zip(layout.strides()).map(|(&extent, stride)| (extent, stride * size));
    axes.chain([(size, 1)]).fold(vec![array.data()], |starts, (extent, stride)| {
        starts.iter().flat_map(|start| (0..extent).map(move |i| start.wrapping_offset((i * stride) as isize))).collect()
    })
}

/// Adds one to an `i32` vector, and notes where its input and output were.
struct Increment {
    pool: Arc<Pool>,
    seen: Arc<Mutex<[usize; 2]>>,
}

impl Executable for Increment {
    unsafe fn run(&self, inputs: &[Dense], outputs: &mut [Option<Dense>], _: &Control) -> Result<()> {
        let ends = [inputs[0].data, outputs[0].as_ref().unwrap().data];
        *self.seen.lock().unwrap() = ends.map(|data| data.addr());
        let [from, to] = ends.map(|data| reachable(self.pool.location(), data).cast::<i32>());
        (0..inputs[0].shape[0] as usize).for_each(|i| unsafe { *to.add(i) = *from.add(i) + 1 });
        Ok(())
    }

    fn may_overwrite(&self, _: usize, _: usize) -> bool {
        true
    }
}

fn reachable(location: Location, address: *mut u8) -> *mut u8 {
    if location == Location::Host { address } else { FakeDevice::on_host(address) }
}

fn pools() -> [Arc<Pool>; 3] {
    let device = |ordinal| FakeDevice::pool(ordinal, Arc::new((1 << 30).into()));
    [Pool::host(), device(0), device(1)]
}

fn increment(pool: &Arc<Pool>) -> (Callable, Arc<Mutex<[usize; 2]>>) {
    let port = Port::of_rank("", I32, 1);
    let (signature, seen) = (Signature { inputs: vec![port.clone()], outputs: vec![port] }, Arc::default());
    let executable = Arc::new(Increment { pool: pool.clone(), seen: Arc::clone(&seen) });
    (Callable::new("increment".into(), signature, executable, Context::new(pool.clone())), seen)
}

/// An array with that layout in new storage, and all of that storage, which is random.
fn scattered(random: &mut Random, pool: &Arc<Pool>, layout: Layout) -> (Array, Array) {
    let bytes = Vec::from_iter(layout.reach().map(|_| random.below(256) as u8));
    let storage = Array::create(&Context::new(pool.clone()), ELEMENTS[0], &[bytes.len() as i64], Some(&bytes)).unwrap();
    let data = storage.data().wrapping_offset(-layout.reach().start);
    (Array::over(layout, data, Some(pool), None), storage)
}

fn contents(array: &Array) -> Vec<u8> {
    addresses(array).into_iter().map(|address| unsafe { *reachable(array.location(), address) }).collect()
}

fn check_copy(random: &mut Random, pools: &[Arc<Pool>], element: Element, shape: &[i64]) {
    let [(to, storage), (from, _storage)] = [(); 2].map(|()| {
        let (pool, layout) = (random.pick(pools), random.layout(element, shape));
        scattered(random, &pool, layout)
    });
    let mut expected = contents(&storage);
    for (address, byte) in addresses(&to).into_iter().zip(contents(&from)) {
        expected[address.addr() - storage.data().addr()] = byte;
    }
    let gang = Gang::new(Config { threads: 3, ..Config::default() }).unwrap();
    let target = &Context::new(pools[0].clone()).with_gang(Arc::new(gang));
    copy::assign(&to, &from, Some(copy::Run { target, control: &Control::default() })).unwrap();
    assert!(contents(&storage) == expected, "{:?} from {:?}", to.layout(), from.layout());
}

#[test]
fn a_copy_moves_each_element_and_touches_nothing_else() {
    let (random, pools) = (&mut Random(1), pools());
    for round in 0..600 {
        let shape = Vec::from_iter((0..random.below(5)).map(|_| random.pick(&[1, 2, 3, 5])));
        check_copy(random, &pools, ELEMENTS[round % 5], &shape);
    }
    for round in 0..150 {
        let shape = [(); 2].map(|()| random.pick(&[2, 8, 15, 64, 75]));
        check_copy(random, &pools[..1], ELEMENTS[round % 5], &shape);
    }
    for shape in [&[70_001][..], &[130, 300], &[33, 35, 37]] {
        check_copy(random, &pools[..1], ELEMENTS[4], shape);
    }
}

#[test]
fn overlap_is_exact() {
    let random = &mut Random(2);
    let mut array = || {
        let shape = Vec::from_iter((0..random.below(4)).map(|_| random.below(5) as i64));
        let strides = Vec::from_iter(shape.iter().map(|_| random.below(25) as i64 - 12));
        let layout = Layout::new(random.pick(&ELEMENTS[..4]), &shape, Some(&strides)).unwrap();
        let address = 4096 + random.below(12) * layout.alignment();
        Array::over(layout, std::ptr::without_provenance_mut(address), None, None)
    };
    for _ in 0..5000 {
        let (a, b) = (array(), array());
        let [in_a, in_b] = [&a, &b].map(|array| HashSet::<_>::from_iter(addresses(array)));
        assert_eq!(overlap::within(a.layout()), in_a.len() < a.layout().bytes(), "{:?}", a.layout());
        assert_eq!(overlap::between(&a, &b), !in_a.is_disjoint(&in_b), "{:?} {:?}", a.layout(), b.layout());
    }
}

#[test]
fn huge_interleaved_arrays_are_told_apart() {
    let n = 1 << 17;
    let view = |offset: usize, shape: &[i64], strides: &[i64]| {
        let data = std::ptr::without_provenance_mut(4096 + 4 * offset);
        Array::over(Layout::new(I32, shape, Some(strides)).unwrap(), data, None, None)
    };
    let [even, odd] = [0, 1].map(|offset| view(offset, &[n, n, n / 2], &[n * n, n, 2]));
    let [left, right] = [0, n as usize / 2].map(|offset| view(offset, &[n, n - 2, n / 2], &[n * n, n, 1]));
    assert!(!overlap::between(&even, &odd) && !overlap::between(&left, &right) && overlap::between(&odd, &right));
}

#[test]
fn arrays_are_copied_only_where_they_must_be() {
    let pools = pools();
    let bytes = |values: &[i32]| Vec::from_iter(values.iter().flat_map(|value| value.to_ne_bytes()));
    for (runs_in, lies_in) in [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2)] {
        let (program, seen) = increment(&pools[runs_in]);
        for (start, expected) in [(0, [11, 21, 30, 40]), (1, [10, 11, 21, 40]), (2, [10, 20, 11, 21])] {
            let whole =
                Array::create(&Context::new(pools[lies_in].clone()), I32, &[4], Some(&bytes(&[10, 20, 30, 40])))
                    .unwrap();
            let [input, output] = [0, start].map(|start| whole.slice(&[start], &[2]).unwrap());
            program.run_into(&[&input], &[&output]).unwrap();
            assert_eq!(contents(&whole), bytes(&expected));

            let [from, to] = *seen.lock().unwrap();
            assert_eq!(from == input.data().addr(), runs_in == lies_in);
            assert_eq!(to == output.data().addr(), runs_in == lies_in && start != 1);
        }
    }
}
