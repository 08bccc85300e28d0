"""Learning a weaker specification from the steps that broke an assumption.

1. `evidence` finds the conjuncts that fail in the violations. Assumptions that can each go on, but not
   together, count as failing live, and not in a recorded trace.
2. `assumptions.observations` evaluates the conjuncts on all the steps. `hypotheses` and `shapes` list the
   edits that admit the failures, each with its bits from `edits.cost`.
3. In `assumptions.candidates`, the learner picks the cheapest combination, and the solver plays it. A lost
   game gives a counter-strategy, and what all its assumption-breaking steps have in common becomes a negative
   example. If no listed edit wins, the narrowest exceptions are pared down for as long as they do. `rare`
   adds liveness and bounds on bursts.
4. If no plausible edit keeps every guarantee, `guarantees.conflicts` finds the cheapest set that meets every
   unrealizable core. `weakening` brings each of those back as far as it can. Plays of a counter-strategy are
   its positive examples, and steps that the original assumptions allow are its negative ones.
5. `algorithm` holds the order of these stages. `properties` checks the result, and `explanation` reports it.
"""
