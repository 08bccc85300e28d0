"""Which change to make: the learning task and its learner."""
