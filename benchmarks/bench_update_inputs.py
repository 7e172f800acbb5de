from plugbench.asv_glue import benchmark


class UpdateInputs(benchmark.Family):
    params = benchmark.params_of("update_inputs")
    version = "1"  # raise it when the figures change meaning; that starts a new history
