"""What asv calls when it loads the plugin."""

from asv.commands.compare import Compare
from asv.commands.continuous import Continuous
from asv.commands.publish import Publish
from asv.commands.run import Run

from plugbench.asv_glue import comparing, run


def setup() -> None:
    Run.run = staticmethod(run.run)
    Continuous.run = staticmethod(run.continuous)
    Compare.run = staticmethod(comparing.compare)
    Publish.run = staticmethod(comparing.publish)
