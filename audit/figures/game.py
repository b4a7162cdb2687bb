"""How well two inputs were told apart."""

from dpaudit.core.schemas import Interval, Part


class GameFigures(Part):
    epsilon_lower_bound: float
    real_epsilon_lower_bound: float | None = None
    crafted_epsilon_lower_bound: float | None = None
    ceiling: float
    mu_lower_bound: float | None = None
    rho_lower_bound: float | None = None
    renyi_lower_bound: float | None = None
    distance: float = 1.0
    bound_alpha: float
    pair_kind: str
    pair: str
    attacker: str
    draws: int
    false_draws: int
    hits: int
    false_hits: int
    mirror_hits: tuple[int, int] | None = None
    """Where the bound also counts the opposite event: its hits on the second input, and on the first."""
    roc: list[Interval]
