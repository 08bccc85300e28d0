"""A winning region needs no array code: the step alone decides."""

from repairrl.batch.filter import BatchFilter

BATCH = BatchFilter
