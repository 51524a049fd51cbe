import julia_support
import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path


class BreadthFirstSearch(julia_support.JuliaExample):
    name = "bfs"

    def test_against_scipy(self) -> None:
        for target, nodes in (("native", 500), ("ptx", 30)):
            edges = self.random_edges(nodes, 2 * nodes)
            n, start = edges.max() + 1, np.argmax(np.bincount(edges[:, 0]))
            graph = csr_array((np.ones(len(edges)), edges.T.astype(np.int32)), shape=(n, n))
            expected = shortest_path(graph, unweighted=True, indices=start)

            self.succeed("edges.txt", "--start", start, "--save", "levels.txt", "--target", target)
            np.testing.assert_array_equal(self.by_node("levels.txt"), np.nan_to_num(expected, posinf=-1))

    def test_random_graph(self) -> None:
        self.assertGreater(self.figure("reached", self.succeed("--nodes", 1000)), 900)
        self.refuse('there is no node "0"', "--nodes", 10, "--start", 0)
