"""What to decode from each sentence."""

from dataclasses import dataclass

from pcfgspn.errors import InputError

DEFAULT_PENALTY = 0.4
MAX_TREES = 1_000_000


@dataclass(frozen=True, kw_only=True)
class DecodeOptions:
    """The trees are the `kbest` best, or `samples` samples, or the one of `decode="mbr"`."""

    decode: str = "best"
    kbest: int = 1
    samples: int = 0
    penalty: float = DEFAULT_PENALTY
    spans: float | None = None  # The minimum posterior of a reported span
    log_prob: bool = True  # If false, probabilities that need an extra pass are NaN.
    gap_words: int | None = 0  # The number of words to list for each gap; None for all
    seed: int = 0
    first_id: int = 1  # Samples are seeded by their line's id.
    exact: bool = False  # Disables the pruning of a latent grammar's forests
    rescore: bool = True  # If false, posteriors are the grammar's: with no scorer, other experts or tempering.

    def __post_init__(self) -> None:
        if self.decode not in ("best", "viterbi", "mbr"):
            raise InputError(f"`decode` must be best, viterbi or mbr, got {self.decode!r}")
        counts = {"kbest": self.kbest, "samples": self.samples, "words": self.gap_words or 0, "seed": self.seed}
        for name, value in counts.items():
            if value < 0:
                raise InputError(f"`{name}` must be at least 0, got {value}")
        if (self.decode == "mbr") + (self.kbest > 1) + (self.samples > 0) > 1:
            values = f"{self.decode}, {self.kbest} and {self.samples}"
            raise InputError(f'choose one of `decode="mbr"`, `kbest` and `samples`; got {values}')
        if self.tree_count > MAX_TREES:
            name = "samples" if self.samples else "kbest"
            raise InputError(f"`{name}` must be at most {MAX_TREES:,}, got {self.tree_count:,}")
        for name, probability in (("spans", self.spans or 0), ("penalty", self.penalty)):
            if not 0 <= probability <= 1:
                raise InputError(f"`{name}` must be from 0 to 1, got {probability}")

    @property
    def tree_count(self) -> int:
        return 1 if self.decode == "mbr" else self.samples or self.kbest

    @property
    def downward(self) -> bool:
        """Whether a chart needs its downward pass."""
        return self.spans is not None or self.decode == "mbr" or self.gap_words != 0

    @property
    def needs_likelihood(self) -> bool:
        """Whether the sums on the grammar's unmodified chart are requested."""
        return self.log_prob or self.gap_words != 0 or not self.rescore
