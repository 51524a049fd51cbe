//! Where each array is used, and whether it is still needed at some point of a run.

use crate::ir::{Function, Inst, Op, Region, Value};
use rustc_hash::FxHashMap;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Use {
    /// The array is an operand, or is carried by the loop that this `While` may leave.
    Operand(Inst),
    Yield(Region),
}

impl Use {
    pub fn inst(self) -> Option<Inst> {
        if let Use::Operand(inst) = self { Some(inst) } else { None }
    }
}

/// Instructions and the ends of regions are numbered in the order of the text. Those numbers are *times*.
pub struct ArrayUses<'a> {
    function: &'a Function,
    /// In order of time.
    uses: FxHashMap<Value, Vec<Use>>,
    /// The time of each instruction, and of all that is nested in it.
    spans: Vec<Range<usize>>,
    region_ends: FxHashMap<Region, usize>,
    clock: usize,
}

impl<'a> ArrayUses<'a> {
    pub fn of(function: &'a Function) -> Self {
        let spans = vec![0..0; function.inst_count()];
        let mut uses =
            ArrayUses { function, uses: FxHashMap::default(), spans, region_ends: FxHashMap::default(), clock: 0 };
        uses.visit(Function::ROOT);
        uses
    }

    fn visit(&mut self, region: Region) {
        let function = self.function;
        for &inst in function.insts(region) {
            let op = function.op(inst);
            let start = self.clock;
            self.clock += 1;
            self.add(&op.operands(), Use::Operand(inst));
            if let Op::While(_) = op {
                self.add(function.parameters(region), Use::Operand(inst));
            }
            for nested in op.regions() {
                self.visit(nested);
            }
            self.spans[inst.index()] = start..self.clock;
        }
        self.add(function.yields(region), Use::Yield(region));
        self.region_ends.insert(region, self.clock);
        self.clock += 1;
    }

    fn add(&mut self, values: &[Value], place: Use) {
        for &array in values.iter().filter(|&&value| self.function.is_array(value)) {
            self.uses.entry(array).or_default().push(place);
        }
    }

    fn time(&self, place: Use) -> usize {
        match place {
            Use::Operand(inst) => self.spans[inst.index()].start,
            Use::Yield(region) => self.region_ends[&region],
        }
    }

    pub fn of_array(&self, array: Value) -> &[Use] {
        self.uses.get(&array).map_or(&[], Vec::as_slice)
    }

    fn during(&self, array: Value, times: Range<usize>) -> &[Use] {
        let uses = self.of_array(array);
        let [start, end] = [times.start, times.end].map(|time| uses.partition_point(|&place| self.time(place) < time));
        &uses[start..end.max(start)]
    }

    /// The uses by `inst`, and by all that is nested in it.
    pub fn within(&self, array: Value, inst: Inst) -> &[Use] {
        self.during(array, self.spans[inst.index()].clone())
    }

    /// Whether something between two instructions of one region uses `array` other than to read it.
    pub fn is_handed_on_between(&self, array: Value, first: Inst, last: Inst) -> bool {
        let uses = self.during(array, self.spans[first.index()].end..self.spans[last.index()].start);
        uses.iter().any(|&place| !self.is_read(place))
    }

    /// The first use of `array` that is no read.
    pub fn first_handover(&self, array: Value) -> Option<Use> {
        self.of_array(array).iter().copied().find(|&place| !self.is_read(place))
    }

    /// Whether `array` has a use from `first` on that is ahead of `last`.
    pub fn is_used_between(&self, array: Value, first: Use, last: Inst) -> bool {
        !self.during(array, self.time(first)..self.spans[last.index()].start).is_empty()
    }

    pub fn is_read(&self, place: Use) -> bool {
        place.inst().is_some_and(|inst| matches!(self.function.op(inst), Op::Index { .. }))
    }

    /// Whether a run may use `array` once `inst` has ended. A loop between the two may use it again at its next trip.
    pub fn is_used_after(&self, array: Value, mut inst: Inst) -> bool {
        let (function, home) = (self.function, self.function.defining_region(array));
        loop {
            let region = function.region_of(inst);
            if !self.during(array, self.spans[inst.index()].end..self.region_ends[&region] + 1).is_empty() {
                return true;
            }
            match function.owner(region) {
                Some(_) if region == home => return false,
                Some(owner) if matches!(function.op(owner), Op::If { .. }) => inst = owner,
                Some(_) => return true,
                None => return false,
            }
        }
    }
}
