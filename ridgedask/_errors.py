"""Every deliberate error. Each says what happened, with the values, and what to do next."""


class RidgeDaskError(Exception):
    """Base class of every error that ridgedask raises on purpose."""


class UsageError(RidgeDaskError, ValueError):
    """An argument or an input file is wrong."""


class RidgeCountError(RidgeDaskError):
    """The samples contradict ``n_ridges``. The store stays usable with another count."""


class TargetError(RidgeDaskError):
    """The user's function failed, or returned something unusable."""


class FailedRunError(TargetError):
    """The user's function or model gave no value at a point, and may give one at others."""


class TargetRaisedError(FailedRunError):
    """The user's function raised an exception."""


class TimedOutError(FailedRunError):
    """A served model took longer for a point than its URL allows."""


class StuckServerError(TargetError):
    """A server has stopped answering, since a run that it goes on with passed its time-out."""


class KilledRunError(TargetError):
    """A signal cut a run short, which says nothing about its point."""


class NotFiniteError(FailedRunError):
    """The user's function returned NaN or infinity."""


class NotProbabilityError(TargetError):
    """The user's function returned values that its link cannot have given."""


class SaturatedError(TargetError):
    """The user's function returned probabilities too near 0 or 1 to show their logits."""


class StoreError(RidgeDaskError):
    """A store cannot be opened or written, or belongs to another run."""


class OtherFunctionError(StoreError):
    """A finished store was made with another f. It stays as it was."""


class DamagedChunkError(StoreError):
    """A file of a store is missing or fails its checksum."""


class ResourceError(RidgeDaskError):
    """A stage would not fit the memory, the disk or the query budget."""


class ClusterError(RidgeDaskError):
    """Workers could not be started, or were lost for good."""


class KilledWorkersError(ClusterError):
    """Every worker that tried a task died."""


class Unidentifiable(Exception):
    """Ends an attempt early. Never reaches the user: it becomes an unverified result's reason."""


class TooFewOutputs(Unidentifiable):
    """f has more ridges than its Jacobians can tell apart."""


class TooWide(Unidentifiable):
    """f has more ridges than the attempt was to look for, if it is a sum of ridges at all."""
