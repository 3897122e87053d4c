"""Compute is divided, not taken in turns: a card can slice its time, so nobody need wait for it."""


def elastic_cap_percent(own_percent: int, others_percent: int, unreserved_percent: int) -> int:
    """Busy elastic shares that ask for more than reserved ones leave are all scaled down alike."""
    asked_percent = own_percent + others_percent
    return max(1, min(own_percent, own_percent * unreserved_percent // asked_percent))
