"""The lesson's 20 steps through the assistant, against a scripted server: `make demo`.

It uses a temporary home directory and no real model. With --live, only the last question goes to
the model at AI_URL, under your own kill switch.
"""

import argparse
from tempfile import TemporaryDirectory

from breaker_assistant import Assistant, Model
from examples.scripted_server import ScriptedServer, reply_with_error, reply_with_text

LESSON = (1, 1, 0, 0, 0, 1, 1, 1, 1, 0, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1)

# A question, what the scripted model says, and a recorded sample. The steps take them in turn.
QUESTIONS = (
    ("What is a breaker?", "It stops calls to a service that keeps failing.", None),
    ("What is a probe?", "One call that tests whether the service is back.", None),
    ("What is a cooldown?", "The wait before the next probe.", "A pause after failures."),
    ("What is a fallback?", "What answers when the model does not.", None),
)
LAST_QUESTION = "In one sentence: what should a feature say when its model is down?"
# Recorded from SmolLM2-135M-Instruct on llama.cpp.
LAST_SAMPLE = (
    "When a machine learning model is down, it should indicate that the model is not performing as "
    "expected, and provide a clear message with a detailed explanation of its current status."
)


def play_lesson(home: str) -> None:
    step = 0
    with ScriptedServer(reply_with_error()) as server:
        model = Model(server.url, name="scripted")
        assistant = Assistant(model, home=home, threshold=3, cooldown=4, clock=lambda: step)
        print("Threshold 3, cooldown 4, one second a step. The model is a script on loopback.\n")
        print(f"step  server  {'found':9}  {'source':6}  {'reason':12}  answer")
        for step, up in enumerate(LESSON, 1):
            question, reply, sample = QUESTIONS[(step - 1) % len(QUESTIONS)]
            server.script = reply_with_text(reply) if up else reply_with_error()
            answer = assistant.ask(question, sample=sample)
            print(
                f"{step:4}  {'up' if up else 'down':6}  {answer.found:9}  {answer.source:6}  "
                f"{answer.reason:12}  {answer.text}"
            )
        print(f"\ncalls made {len(server.requests)} of {len(LESSON)}, as counted by the server")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.demo", description=__doc__)
    parser.add_argument("--live", action="store_true", help="put the last question to AI_URL")
    live = parser.parse_args().live
    with TemporaryDirectory() as home:
        try:
            # The scripted server has no answer to the last question.
            assistant = Assistant() if live else Assistant(Model(), home=home)
        except ValueError as error:
            parser.error(str(error))
        play_lesson(home)
        answer = assistant.ask(LAST_QUESTION, sample=LAST_SAMPLE)
    print(f"\n{LAST_QUESTION}\n{answer}")
    if not live:
        print("To ask your own model, set AI_URL and run: python -m examples.demo --live")


if __name__ == "__main__":
    main()
