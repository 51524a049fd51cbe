import julia_support
import numpy as np
from scipy.sparse import csc_array, eye_array
from scipy.sparse.linalg import spsolve


class PageRank(julia_support.JuliaExample):
    name = "pagerank"

    def test_against_a_direct_solver(self) -> None:
        for target, nodes, tolerance in (("native", 300, 1e-12), ("ptx", 20, 1e-4)):
            sources, destinations = self.random_edges(nodes, 2 * nodes).T
            n, shares = max(*sources, *destinations) + 1, 1 / np.bincount(sources)[sources]
            follow = csc_array((shares, (destinations, sources)), shape=(n, n))
            expected = spsolve(eye_array(n, format="csc") - 0.85 * follow, np.ones(n))

            self.succeed("edges.txt", "--tolerance", tolerance, "--save", "ranks.txt", "--target", target)
            np.testing.assert_allclose(self.by_node("ranks.txt"), expected / expected.sum(), atol=10 * tolerance)

    def test_names(self) -> None:
        (self.folder / "links.csv").write_text("New York,Rome\nOslo,New York\nRome,New York\n")
        self.assertRegex(self.succeed("links.csv"), r"0.486486 +New York\n0.463514 +Rome\n0.05 +Oslo\n$")
        (self.folder / "links.csv").write_text("a b\nc\n")
        self.refuse("links.csv:2: an edge needs two nodes", "links.csv")

    def test_random_graph(self) -> None:
        self.assertRegex(self.succeed("--nodes", 1000), r"edges: 10000\nrounds: \d+\n\S+ +1\n")
