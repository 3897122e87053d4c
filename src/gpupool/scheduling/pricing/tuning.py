"""The priced policy's constants. One set serves every workload; see docs/reference/placement.md."""

# Learning, in arrivals for each card of the pool.
PRICING_INTERVAL = 0.045
DEMAND_HALF_LIFE = 3.0

# The worth of leftovers. A forecast runs until the pool is full, within these parts of the pool.
SHORTEST_FORECAST, LONGEST_FORECAST = 0.05, 0.3
FORECASTS = 3
# The parts of the worth that come from the last pricing, and from a plain curve that covers unseen shares.
LAST_WORTH_PART = 0.5
PLAIN_WORTH_PART = 0.05
PLAIN_WORTH_POWER = 1.3
# In cards. Among equals, the fuller card wins.
TIGHTNESS = 0.004

# CPU and RAM. A card that they are expected to strand counts as this much of a card.
STRANDED_COST = 0.85
STRANDING_SPREAD = 0.5
# The multiple of the mean need that is set aside for a card, by how much of what is free will be asked for.
HOST_PRESSURES, HOST_MARGINS = (0.7, 1.1), (0.95, 1.27)
# How far towards a full pool the CPU of other schedulers' pods is looked ahead.
FOREIGN_LOOK_AHEAD = 0.5
# The worth of CPU that will soak those pods up, for each card that it could serve.
SOAKING_WORTH = 0.1

# The surcharge, in cards, on a model whose demand equals its free room.
MODEL_SURCHARGE = 0.6

# Multi-card pods. Prices are in cards, for a node that takes eight.
GROUP_PRESSURE_PRICE = 0.25
GROUP_SHORTAGE_PRICE = 5.0
GROUP_SHORTAGE_SPREAD = 1.5
# The part of arrivals taken to want most of a large node, before any has.
UNSEEN_GROUP_RATE = 5e-4
# Prices are learned early when the room for a group falls to this part of what it was.
STALE_ROOM_PART = 0.7

# Where pods leave too, a nearly empty large node is left to drain. The price is paid in full once such pods
# ask for this part of all cards, and falls by e with this many cards in the way. A card's CPU counts in part.
DRAIN_PRICE = 4.0
DRAIN_DEMAND_PART = 0.02
DRAIN_CARDS = 4.0
DRAIN_CPU_WEIGHT = 0.3
