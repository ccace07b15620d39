"""The ways into the library. Each takes a model, a history and options, and gives a function that asks."""

from langchain.agents import create_agent
from langchain_core.messages import HumanMessage

import longtalk

THREAD = {"configurable": {"thread_id": "t"}}


def chain(model, history, **options):
    made = longtalk.create_chain(model, history, **options)
    return lambda question: made.invoke(question).text


def streamed_chain(model, history, **options):
    made = longtalk.create_chain(model, history, **options)
    return lambda question: "".join(chunk.text for chunk in made.stream(question))


def middleware(model, history, tools=(), **options):
    agent = create_agent(model, list(tools), middleware=[longtalk.MemoryMiddleware(history, **options)])
    return lambda question: agent.invoke({"messages": [question]}, THREAD)["messages"][-1].text


def own_loop(model, history, **options):
    def ask(question):
        memory = longtalk.Memory(history, model=model, **{"summary_model": model} | options)
        with memory.turn():
            memory.add(HumanMessage(question) if isinstance(question, str) else question)
            while True:
                try:
                    reply = model.invoke(memory.window().messages)
                    break
                except Exception as error:
                    memory.recover(error)
            memory.add(reply)
        return reply.text

    return ask


DOORS = {"chain": chain, "streamed chain": streamed_chain, "middleware": middleware, "own loop": own_loop}
