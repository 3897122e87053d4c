"""Which faults were near enough to a moment to explain what happened then."""

# How long a part may take to come back, or an effect to be seen, on a busy machine.
AFTERMATH_S = 45
# The watch may deliver two things in either order.
SKEW_S = 5
# For things that must have happened at once.
INSTANT_S = 2
API_AWAY = ("kill-api-server", "expire-watches")


def during(faults, kinds, since, until, node=None):
    return [
        each
        for each in faults
        if each.kind in kinds
        and node in (None, each.node)
        and each.began <= until
        and since <= once_api_is_back(faults, each.ended) + AFTERMATH_S
    ]


def once_api_is_back(faults, moment):
    """Without the API server, no part comes back or hears of another's fault."""
    return max(moment, last_api_return(each for each in faults if each.began <= moment))


def last_api_return(faults):
    return max((each.ended for each in faults if each.kind in API_AWAY), default=0)
