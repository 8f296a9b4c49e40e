"""The table of figures against targets that ends a model's benchmark."""

from collections.abc import Sequence


def report(rows: Sequence[tuple[str, object, object, bool]]) -> int:
    """Print rows of (measure, figure, target, met). Returns the exit status: 1 on a miss."""
    print("| measure | figure | target | |\n|---|---|---|---|")
    for measure, figure, target, met in rows:
        print(f"| {measure} | {figure} | {target} | {'met' if met else 'MISSED'} |")
    return int(not all(met for *_, met in rows))
