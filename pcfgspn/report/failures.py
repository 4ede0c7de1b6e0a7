"""Reports failed sentences and unseen tokens on standard error."""

from collections import Counter
from collections.abc import Callable, Iterable

from pcfgspn.errors import InputError, format_token, logger
from pcfgspn.parsing.decode.analysis import Analysis
from pcfgspn.parsing.input.encoding import Lines

MAX_REPORTED_FAILURES = 10
MAX_REPORTED_WORDS = 5


class FailureReporter:
    """Logs the first failures immediately, and a summary at the end. `translate_message` rewrites each reason."""

    def __init__(self, translate_message: Callable[[str], str] = str) -> None:
        self.translate_message = translate_message
        self.sentence_count = 0
        self.failures: Counter[str] = Counter()
        self._unseen_count = 0
        self._unseen_examples: dict[str, None] = {}

    def record_failure(self, sentence_id: int, status: str, reason: str | None) -> None:
        self.failures[status] += 1
        if self.failures.total() <= MAX_REPORTED_FAILURES:
            logger.warning(f"Sentence {sentence_id}: {status}: {reason}")

    def _record_unseen(self, tokens: Iterable[str]) -> None:
        """Tokens that were read as an unknown word or a word class."""
        for token in tokens:
            self._unseen_count += 1
            if len(self._unseen_examples) < MAX_REPORTED_WORDS:
                self._unseen_examples[format_token(token)] = None

    def record_sentence(self, failure: tuple[str, str | None] | None, unseen: Iterable[str]) -> None:
        """`failure` is a status with its reason."""
        self.sentence_count += 1
        if failure:
            self.record_failure(self.sentence_count, *failure)
        self._record_unseen(unseen)

    def record_results[Result: Analysis](self, results: list[Result]) -> list[Result]:
        for result in results:
            result.reason = result.reason and self.translate_message(result.reason)
            failure = None if result.status == "ok" else (result.status, result.reason)
            self.record_sentence(failure, () if result.status == "unknown_word" else result.unknown)
        return results

    def record_block(self, lines: Lines) -> int:
        """Counts these sentences and their unseen tokens. Returns the id of the first."""
        sentences, corpus = lines
        self.sentence_count += len(corpus)
        unseen = corpus.iterate_unseen_tokens(sentences)
        self._record_unseen(token for index, token in unseen if not corpus.unreadable[index])
        return self.sentence_count - len(corpus) + 1

    def finish(self, strict: bool) -> None:
        """Under `strict`, any failure is an error."""
        if self._unseen_count:
            examples = ", ".join(self._unseen_examples)
            logger.warning(f"Unseen tokens, read as unknown words: {self._unseen_count:,} ({examples}).")
        if self.failures:
            counts = ", ".join(f"{count:,} {status}" for status, count in self.failures.most_common())
            summary = f"{self.failures.total():,} of {self.sentence_count:,} sentences failed ({counts})."
            if strict:
                raise InputError(summary)
            logger.warning(summary)
