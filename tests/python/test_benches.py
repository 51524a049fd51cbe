"""The benchmark's programs build, and it notices wrong results. Nothing here is timed."""

import re
import sys
import unittest
from dataclasses import replace
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from benches import accel, gradients, report
from benches.__main__ import SECTIONS
from benches.contestants import Entrant, with_accel
from benches.race import Failure, Ratio, Record, disagreement, race
from benches.throughput import kernels_have_checks
from benches.workloads import GROUPS, WORKLOADS, Case


def small_scan(_: np.random.Generator) -> Case:
    return Case([4], [np.array([3, 1, 4, 1], np.int32)], [(4, np.int32)])


class Benches(unittest.TestCase):
    def test_every_workload_builds(self) -> None:
        for workload in WORKLOADS.values():
            with self.subTest(workload.name):
                program = accel.Program(accel.Target(), workload.source(), f"entry={workload.entry}")
                self.assertTrue(program.explain(accel.PLAN))

    def test_every_gradient_builds(self) -> None:
        target, source = accel.Target("interp"), gradients.SOURCE.read_text()
        for entry in (name + suffix for name in gradients.TASKS for suffix in ("", "_gradient")):
            with self.subTest(entry):
                self.assertTrue(accel.Program(target, source, f"entry={entry}").explain(accel.IR))

    def test_a_race_needs_agreement(self) -> None:
        scan = replace(WORKLOADS["scan"], make=small_scan)
        records = race(scan, {"accel": with_accel()}, {"right": lambda *_: Entrant(lambda: [[3, 4, 8, 9]])}, 1)
        self.assertEqual({name: len(record.seconds) for name, record in records.items()}, {"right": 1, "accel": 1})
        with self.assertRaisesRegex(Failure, "accel disagrees with wrong: result 0 is off by 0.25"):
            race(scan, {"accel": with_accel()}, {"wrong": lambda *_: Entrant(lambda: [[3, 4, 8, 0]])}, 1)

    def test_floats_agree_within_the_tolerance(self) -> None:
        def agrees(*values: float) -> bool:
            return disagreement(WORKLOADS["saxpy"], [np.array(values)], [np.array([1.0, 2.0])]) is None

        self.assertTrue(agrees(1.0001, 2))
        self.assertFalse(agrees(1.001, 2))
        self.assertFalse(agrees(np.nan, 2))
        self.assertFalse(agrees(1))

    def test_a_ratio_is_steady_if_most_rounds_agree(self) -> None:
        def ratio(*seconds: float) -> Ratio:
            return Ratio.of(Record(0, 0, 0, [1.0] * len(seconds)), Record(0, 0, 0, list(seconds)))

        self.assertEqual(ratio(2.0, 2.05, 4.0), Ratio(2.05, is_steady=True))
        self.assertEqual(ratio(1.5, 2.0, 4.0), Ratio(2.0, is_steady=False))

    def test_the_report_leaves_out_noise(self) -> None:
        costs = [None, Ratio(0.81, True), Ratio(0.99, True), Ratio(1.13, True), Ratio(1.39, False)]
        self.assertEqual([report.checks_cell(cost) for cost in costs], ["none", "", "under 5%", "13%", ""])
        gains = [Ratio(1.9, True), Ratio(1.9, False), Ratio(4.08, True)]
        self.assertEqual([report.scaling_cell(2, gain) for gain in gains], ["1.90×", "", ""])
        self.assertEqual([report.speedup_cell(Ratio(1.28, steady)) for steady in (True, False)], ["1.28×", "≈1.3×"])

    def test_checks_are_timed_only_where_a_kernel_has_them(self) -> None:
        self.assertFalse(kernels_have_checks("pub fn f(a: f32[n]) { generate(n, |i| 2 * a[i]) }", "f"))
        self.assertTrue(kernels_have_checks("pub fn f(a: f32[n], k: i32[m]) { gather(k, a) }", "f"))

    def test_the_page_has_a_place_for_every_table(self) -> None:
        places = re.findall(r"<!-- (\w+) -->\n.*?<!-- end -->", report.PAGE.read_text(), re.DOTALL)
        self.assertCountEqual(places, ["summary", "memory", "costs", "machine", *GROUPS, *SECTIONS])
