import numpy as np
from scipy import stats
from support import Example

# The final price of the share under the default options, and the option's discounted payoff.
SHARE = stats.lognorm(0.2, scale=100 * np.exp(0.05 - 0.2**2 / 2))
MEAN, MEAN_SQUARE = (SHARE.expect(lambda s, k=k: (np.exp(-0.05) * (s - 105)) ** k, lb=105) for k in (1, 2))


class MonteCarlo(Example):
    name = "montecarlo"

    def test_the_default_is_within_its_confidence_interval_and_stores_no_paths(self) -> None:
        output = self.succeed()
        price, error = self.figure("price", output), self.figure("standard error", output)
        self.assertAlmostEqual(self.figure("closed form", output), MEAN, delta=1e-7)
        self.assertAlmostEqual(error / np.sqrt((MEAN_SQUARE - MEAN**2) / 1e8), 1, delta=0.01)
        self.assertLess(abs(price - MEAN), 2 * error)
        self.assertLess(self.figure("most bytes in use", output), 1 << 20)

    def test_errors_over_many_seeds_are_normal(self) -> None:
        outputs = [self.succeed("--paths", 200_000, "--seed", seed) for seed in range(20)]
        scores = [(self.figure("price", each) - MEAN) / self.figure("standard error", each) for each in outputs]
        self.assertGreater(stats.kstest(scores, "norm").pvalue, 0.01)

    def test_every_target_takes_the_same_paths(self) -> None:
        targets = ("interp", "native:threads=3", "ptx")
        prices = [self.figure("price", self.succeed("--paths", 3001, "--target", target)) for target in targets]
        np.testing.assert_allclose(prices, prices[0], atol=2e-9)
