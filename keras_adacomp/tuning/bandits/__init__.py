"""Ask/tell bandits on NumPy alone.

A bandit keeps no state. It is told every pull so far and asked for the next one, so a resumed or
parallel search needs nothing but its trials.
"""
