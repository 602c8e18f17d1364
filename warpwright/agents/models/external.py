"""The external model: a prompt goes into a file, and whoever answers it is the model.

Questions live in the store and the files are made from it, so a home folder can be moved.
"""

from pathlib import Path

from warpwright.agents.models.prices import estimate
from warpwright.agents.models.roster import EXTERNAL
from warpwright.contract.errors import AnswerNeeded, InputError
from warpwright.contract.ledger import ModelCall, Question
from warpwright.contract.text import decode
from warpwright.store.store import Store


def _folder(store: Store) -> Path:
    return store.database.home / "questions"


def prompt_file(store: Store, question: Question) -> Path:
    return _folder(store) / f"{question.run_id}.{question.key}.prompt.md"


def answer_file(store: Store, question: Question) -> Path:
    """An answer saved here is taken when the run resumes."""
    return prompt_file(store, question).with_name(f"{question.run_id}.{question.key}.answer.md")


def ask(store: Store, question: Question) -> ModelCall:
    """The answer if its file is there. Otherwise post the question and raise `AnswerNeeded`."""
    asked = next((q for q in store.calls.questions(question.run_id) if q.key == question.key), None)
    if asked and (text := saved_answer(store, asked)):
        return answer(store, asked, text)
    store.calls.ask(question)
    raise AnswerNeeded(
        f"The {question.role}'s prompt waits in {write_prompt(store, question)}.",
        f"Save the reply as {answer_file(store, question).name} beside it, or pass it to "
        f"`warpwright answer {question.run_id}`; then `warpwright resume {question.run_id}`.",
    )


def write_prompt(store: Store, question: Question) -> Path:
    path = prompt_file(store, question)
    path.parent.mkdir(exist_ok=True)
    path.write_text(question.prompt, encoding="utf-8")
    return path


def saved_answer(store: Store, question: Question) -> str | None:
    path = answer_file(store, question)
    text = decode(path.read_bytes(), f"The answer {path}") if path.is_file() else ""
    return text if text.strip() else None


def answer(store: Store, question: Question, text: str) -> ModelCall:
    """Record the reply to an open question, and clear its files away."""
    if not text.strip():
        raise InputError("The answer is empty.", "The question is still open.")
    call = ModelCall(
        key=question.key,
        role=question.role,
        model=EXTERNAL.name,
        trial=question.trial,
        prompt=question.prompt,
        reply=text,
        spend=EXTERNAL.tariff.spend(estimate(question.prompt, text)),
    )
    store.calls.add(question.run_id, call)
    prompt_file(store, question).unlink(missing_ok=True)
    answer_file(store, question).unlink(missing_ok=True)
    return call


def withdraw(store: Store, run_id: str) -> None:
    """Remove the prompt files of a run that has ended. One that is reopened writes them again."""
    for path in _folder(store).glob(f"{run_id}.*.prompt.md"):
        path.unlink(missing_ok=True)


def require_questions(store: Store, run_id: str) -> list[Question]:
    """A run's open questions. Having none is the caller's mistake."""
    if questions := store.calls.questions(run_id):
        return questions
    status = store.runs.get(run_id).status
    mend = f"`warpwright resume {run_id}` goes on." if status == "waiting" else f"It is {status}."
    raise InputError(f"The run {run_id} has no open question.", mend)


def open_question(store: Store, run_id: str, key: str | None = None) -> Question:
    """A run's question with this key or, given none, its only one."""
    questions = require_questions(store, run_id)
    matching = [question for question in questions if key in (None, question.key)]
    if len(matching) != 1:
        keys = ", ".join(question.key for question in questions)
        raise InputError(f"The run {run_id} has the open questions {keys}.", "Name one by its key.")
    return matching[0]
