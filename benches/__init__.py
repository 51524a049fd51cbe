"""Accel beside hand-written peers. `scripts/bench` runs it, and docs/performance.md describes the method."""
