from plugbench.asv_glue import benchmark


class GraphWorkspace(benchmark.Allocating):
    params = benchmark.params_of("graph_workspace")
    version = "1"
