"""Words that say little of what a query is about."""

import re
from collections.abc import Iterable
from functools import lru_cache

from mempage.language.terms import UNSPACED, terms
from mempage.language.tokens import estimate

STOP_WORDS = frozenset(
    terms(
        """a about after again all also am an and any are as at be because been before being both but by can
        could d did didn do does doesn doing don during each for from had has have having he her here hers him
        his how i if in into is isn it its just ll m me might more most much my no nor not of off on once only
        or other our out over please re s she should so some such t than that the their them then there these
        they this those through to too up us ve very was wasn we were what when where which while who whom
        whose why will with would you your yours kind type many likely ever"""
    )
)

# These are searched for, but a message that has no other words calls for no memory.
CHATTER = frozenset(
    terms(
        """hi hello hey hiya yo howdy bye goodbye goodnight cheers welcome thanks thx ty appreciate sorry
        pardon excuse ok okay k alright yes yeah yep yup nope nah sure right true agree exactly indeed correct
        wrong maybe perhaps oh ah aha hm hmm um uh wow oops yay ugh lol lmao haha hahaha hehe omg
        good great nice cool fine well awesome amazing wonderful fantastic excellent perfect lovely brilliant
        neat fair bad glad happy fun funny interesting better best really quite pretty totally absolutely
        definitely actually anyway anyways though still already never always enough lot bit little
        morning afternoon evening night day today tonight tomorrow weekend now later soon time moment second
        minute next back away ahead long one thing something anything nothing everything stuff else new way
        go get give take make see look sound seem feel mean keep come try help wait hold stop start continue
        proceed done ready check repeat explain understand understood wonder guess hope care mind matter
        sense idea question answer problem worry luck job test catch hear
        remember remind recall tell say know mention think let want need talk chat discuss speak ask happen"""
    )
)
# Scripts without spaces have no words to look up, so their chatter is cut out of the text.
UNSPACED_CHATTER = re.compile(
    "你好|您好|大家好|早上好|下午好|晚上好|早安|晚安|谢谢|多谢|感谢|再见|拜拜|好的|好吧|可以|没问题|没关系|不客气|对不起"
    "|不好意思|明白|知道|记得|告诉|继续|不错|太好|太棒|怎么样|怎么|为什么|什么时候|啥时候|什么|一下|帮忙|今天|最近|非常|聊天?|讨论|发生|話し?|이야기\\w*|얘기\\w*|哈+|嗯+|哦"
    "|こんにちは|こんばんは|おはよう|おやすみ|ありがとう|ございま(?:す|した)|さようなら|すみません|よろしく|お願い"
    "|わかりました|了解|元気|です|ます|ました|ください"
    r"|안녕\w*|감사\w*|고마\w*|고맙\w*|알겠\w*|좋아요|미안\w*|반가\w*|\b네\b"
)
_PARTICLES = frozenset(
    "的了是在我你他她它们吗呢吧啊和与就也都还有这那个么什怎哪谁请过着很不好没要会能说一"
    "はがをにのでともかすまたいしてなるねよ은는이가을를에의요다뭐내제"
)
_TOKENS_OF_A_WORD = 1.8
_UNSPACED = re.compile(f"[{UNSPACED}]")


@lru_cache(maxsize=50_000)
def weight_of(term: str) -> float:
    """From 0, for a word that only holds a sentence together, to 1."""
    if not _UNSPACED.match(term):
        return 0.0 if term in STOP_WORDS else 1.0
    particles = sum(char in _PARTICLES for char in term)
    if len(term) == 1:
        return 0.0 if particles else 0.5
    return (1.0, 0.3, 0.0)[particles]


def is_pair(term: str) -> bool:
    """Two characters of an unspaced script, which may be a word or the ends of two."""
    return len(term) == 2 and _UNSPACED.match(term) is not None


def word_count(found: Iterable[str]) -> float:
    """Of terms. In an unspaced script a word has about two characters."""
    return sum(0.5 if len(term) == 1 else 1 for term in found if not is_pair(term))


def is_short(text: str, english_tokens: int) -> bool:
    """It says no more than so many tokens of English. Eight words of Russian or Hindi take more tokens than twenty."""
    if estimate(text) <= english_tokens:
        return True
    is_long = text.isascii() or len(text) > 6 * english_tokens
    return not is_long and word_count(terms(text)) * _TOKENS_OF_A_WORD <= english_tokens


def content_of(text: str) -> set[str]:
    """The terms that say what a text is about."""
    return {term for term in terms(UNSPACED_CHATTER.sub(" ", text)) if weight_of(term) >= 0.5} - CHATTER
