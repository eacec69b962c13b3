"""One turn, whole or streamed. A stream must add up to its reply."""


def turn(agent, message, mode):
    if mode == "send":
        return agent.send(message)
    *events, reply = agent.stream(message)
    shown = ""
    for event in events:
        if event.type == "text":
            shown += event.text
        elif event.type == "retract":
            assert shown.endswith(event.text)
            shown = shown.removesuffix(event.text)
    assert shown == reply.text
    return reply
