"""Has matplotlib draw in the Python panel. It imports this module, which MPLBACKEND names."""

from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg

from tablm.app.display import Display


class FigureManager(FigureManagerBase):
    def show(self) -> None:
        Display.for_matplotlib.display(self.canvas.figure)

    @classmethod
    def pyplot_show(cls, *, block: bool | None = None) -> None:
        """As in a notebook, what has been shown is closed, so the next plot starts afresh."""
        from matplotlib import pyplot

        for number in pyplot.get_fignums():
            try:
                Display.for_matplotlib.display(pyplot.figure(number))
            finally:  # or one that cannot be drawn would fail every later call
                pyplot.close(number)


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager
