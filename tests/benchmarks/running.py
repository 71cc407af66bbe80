import sys


def run_studies(*studies):
    """Run the studies named on the command line, or all, and print what each returns."""
    for study in studies:
        if study.__name__ in sys.argv or len(sys.argv) == 1:
            for name, value in study().items():
                print(
                    f"{study.__name__}: {name}: {value if isinstance(value, str) else format(float(value), '.4g')}",
                    flush=True,
                )
