"""The subjects under which facts are learned. "Where have I travelled?" shares no word with "went to Prague"."""

import re
from collections.abc import Iterable

# Each word also stands for those that start with it.
_WORDS = {
    "name": "my name|user's name|^name|full name|surname|nickname|who am i|姓名|全名|(?:我|用户)的?名字|我叫",
    "home": "home|live[sd]?\\b|living in|mov(?:e|ing)|house|flat\\b|apartment|address|住|搬家|房子|地址",
    "work": "job|work(?!out)|career|employ|profession|occupation|for a living|compan|工作|职业|上班|公司|辞职",
    "health": "health|allerg|doctor|illness|injur|medic|健康|过敏|医生|病|药",
    "diet": "diet|eat|food|vegan|vegetarian|饮食|吃|忌口",
    "instruction": "instruction|要求",
    "family": "famil|relatives|sibling|child|kids?\\b|parent|friends|家人|孩子|亲戚|兄弟|姐妹",
    "pets": "pets?\\b|animal|dogs?\\b|cats?\\b|宠物|动物|猫|狗",
    "vehicle": "cars?\\b|vehicle|driv|bike|车",
    "belongings": "belongings|bought|phone|laptop|device|买了|买过|手机|电脑",
    "money": "money|budget|salary|savings|debt|钱|预算|工资",
    "hobby": "hobb|sport|instrument|pastime|activit|free time|爱好|兴趣|运动|乐器",
    "books": "books?\\b|novel|read(?:ing)?\\b|书|读|小说",
    "media": "film|movie|series|watch|music|concert|电影|电视剧|音乐|演唱会",
    "travel": "travel|trip|visit|holiday|vacation|abroad|cities|countries|been to|旅游|旅行|出差|去过|度假",
}
RELATIVES = (
    "sister|brother|wife|husband|partner|girlfriend|boyfriend|son|daughter|mother|father|mum|mom|dad|cousin|uncle|aunt"
    "|哥|姐|弟|妹|爸|妈|父|母|儿子|女儿|孩子|老婆|老公|妻|丈夫"
)
TOPICS = [*_WORDS, "other"]
_PATTERNS = {topic: re.compile(f"(?<![a-z])(?:{words})", re.IGNORECASE) for topic, words in _WORDS.items()}


def topics_in(text: str, among: Iterable[str] = _WORDS) -> list[str]:
    return [topic for topic in among if _PATTERNS[topic].search(text)]
