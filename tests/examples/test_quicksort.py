import numpy as np
from support import Example


class Quicksort(Example):
    name = "quicksort"

    def check(self, keys: np.ndarray, *arguments: object) -> None:
        np.savetxt(self.folder / "keys", keys)
        self.succeed("keys", "--output", "sorted", *arguments)
        np.testing.assert_array_equal(self.table("sorted")[:, 0], np.sort(keys))

    def test_native(self) -> None:
        self.check(np.random.default_rng(1).normal(size=30_000).round(3))
        self.check(np.arange(5000.0)[::-1])
        self.assertIn("std::sort did the same", self.succeed())
        self.assertIn("std::sort did the same", self.succeed("--count", 0))

    def test_simulated_gpu(self) -> None:
        self.check(np.random.default_rng(1).normal(size=100).round(1), "--target", "ptx")

    def test_tables_as_people_save_them(self) -> None:
        text = '\ufeff# prices\r\nlow;high\r\n\r\n3, 1e1 % dear\r\n\t-2\t"0.5"\r\n7;7'
        (self.folder / "table").write_bytes(text.encode())
        self.succeed("table", "--output", "sorted")
        self.assertEqual(self.table("sorted")[:, 0].tolist(), [-2, 0.5, 3, 7, 7, 10])

    def test_bad_tables(self) -> None:
        faults = {"1 2\n3\n": "table:2: there are 1", "1\nx\n": 'table:2: "x"', "nan": "finite", "# a\n": "no numbers"}
        for text, words in faults.items():
            (self.folder / "table").write_text(text)
            self.refuse(words, "table")
