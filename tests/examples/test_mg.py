from support import Example

PUBLISHED = {"S": 5.307707005734e-5, "W": 6.467329375339e-6, "A": 2.433365309069e-6}


class Multigrid(Example):
    name = "mg"

    def norm(self, *arguments: object) -> float:
        return self.figure("residual norm", self.succeed(*arguments))

    def test_published_norms(self) -> None:
        for name, norm in PUBLISHED.items():
            arguments = [] if name == "W" else ["--class", name]
            self.assertAlmostEqual(self.norm(*arguments) / norm, 1, delta=1e-8)

    def test_simulated_gpu(self) -> None:
        small = ["--side", 8, "--iterations", 2]
        self.assertAlmostEqual(self.norm(*small, "--target=ptx") / self.norm(*small, "--target=interp"), 1, delta=1e-10)

    def test_command_line(self) -> None:
        self.assertRegex(self.succeed("--help"), r"--iterations +V-cycles \[4\]\n +--target")
        self.refuse('unexpected argument "--sid"', "--sid", 8)
        self.refuse("--side needs a value", "--side")
        self.refuse('--side takes an integer from 4 to 1024, not "8.5"', "--side", 8.5)
        self.refuse("a power of two", "--side", 12)
        self.refuse("native", "--target", "abacus")
