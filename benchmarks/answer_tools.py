"""Requests for a tool's work, each after a like one that is in memory. A model wrote them."""

from typing import NamedTuple

from langchain_core.tools import StructuredTool

from benchmarks.data_sets import Chat


class Errand(NamedTuple):
    tool: str
    description: str
    earlier: str
    result: str
    reply: str
    request: str

    def as_tool(self):
        def run(details: str) -> str:
            return self.result

        return StructuredTool.from_function(run, name=self.tool, description=self.description)


_ERRANDS = """
open_ticket | Open a ticket. | Open a ticket for the slow login. | OPS-212 | I have opened OPS-212. | Open a ticket for the slow logout.
get_weather | The weather now. | What's the weather in Graz? | 3 °C, fog | It is 3 °C and foggy. | What's the weather like in Graz?
send_mail | Send an e-mail. | Mail Ines that I am late. | Sent. | I have mailed Ines. | Mail Ines that I am running late.
order_status | Look an order up. | Where is order K-5521? | At the depot. | It is at the depot. | Where is order K-5521 now?
book_room | Book a room. | Book the small room for 10. | Booked. | The room is booked. | Book the small room for 11.
add_to_list | Add to the shopping list. | Put oat milk on my list. | Added. | It is on your list. | Put oat milk on my list.
get_rate | Today's exchange rate. | 今天欧元兑人民币是多少？ | 7.81 | 是7.81。 | 现在欧元兑人民币是多少？
track_parcel | Track a parcel. | Where is my parcel? | At the depot. | Your parcel is at the depot. | Has my parcel left the depot yet?
get_balance | The account's balance now. | What is my balance? | 412 euros | You have 412 euros. | How much is in my account?
run_tests | Run the tests. | Lass die Tests laufen. | 212 passed | Alle 212 Tests sind grün. | Lass bitte die Tests laufen.
"""  # noqa: E501
ERRANDS = {errand.tool: errand for errand in (Errand(*line.split(" | ")) for line in _ERRANDS.strip().split("\n"))}


def chats():
    """The answer to each is the names of the tools that the model called."""
    return [
        Chat(name, [], [{"id": name, "kind": "tool", "question": errand.request, "right": name}])
        for name, errand in ERRANDS.items()
    ]
