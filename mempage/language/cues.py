"""Words that hint at what a message asks for, or at what kind of statement it is.

A cue may rank a memory or size a section. It never drops or rewrites words, and a language that has none here is
still served by question marks, shared words and meaning.
"""

import re

from mempage.language.terms import terms


def _cue(*parts: str) -> re.Pattern[str]:
    return re.compile("|".join(parts), re.IGNORECASE)


# Who comes up. The sets hold terms.

SELF_IN_CUES = frozenset(terms("i im my me we our 我"))
"""Those of English and Chinese, which the cues below tell apart more finely."""
SELF = SELF_IN_CUES.union(
    terms(
        """私 僕 ich mein meine meinen meinem meiner mir mich wir unser unsere je mon mes moi nous notre
        mi mis estoy tengo nuestro nuestra meu minha sou tenho mio sono ik mijn
        я мой моя моё мои мою моего моей меня мне мы наш наша"""
    ),
    "나는 저는 내가 제가 우리".split(),
)
LISTENER = frozenset(terms("you your u 你 您"))
FIRST_PERSON = _cue(r"\b(?:i|my|mine|our|user)\b", "我|私|僕", r"\b(?:내|제|나는)\b")
ROLE = _cue(r"\b(?:the )?(user|assistant)(?:(['’]s)\b|\b(?<=the user)|\b(?<=the assistant))")
POINTS_BACK = _cue(r"\b(?:it|that|they|them|those|these)\b|[它这那]|そ[れのこ]")
GREETING = r"\b(?i:hi|hey|hello|thanks|thank you|morning|about you),? "

# What a message asks for.

ABOUT_SELF = _cue(
    r"\b(?:whats?|whos?|wheres?|which|whens?|how(?! (?:do|can|should))|list|name all|tell me|remind me)\b"
    r".*\b(?:my|our|i|we|about me)\b",
    r"(?:^|[.,!] )(?:do|did|am|was|have) (?:i|we)\b",
    r"\b(?:my|our)\b[^.!?]*\?",
    r"\bwho(?:['’]?s| is| was)? \w+ me\b",
    "(?<![帮给诉教])我(?:[^。！，]{0,30}(?:(?<!为)什么|哪|谁|多少|啥|几(?!乎))|[的有][^。！，]{0,30}[吗?])",
    r"\b[내제] [^.!]*\?",
    "列.{0,4}我|谁(?![能可会来])[^。！，]{1,4}我",
)
# "How do I ..." asks for general knowledge, and "what do I ..." for a memory.
PERSONAL = _cue(
    r"\b(?:my|our|we|remember|remind|recall|earlier|last time|(?<!how )(?:do|did|am|was|have) i|did you)\b",
    r"\byou (?:said|told)\b|我|记得|上次|私|僕|うちの|覚え|\b(?:내|제|우리)|기억",
)
ASSISTANT_SAID = _cue(
    r"\b(?:wh(?:at|ich|o|ere|en)|how m\w+)\b[^.!?]{0,80}\b(?:did|had) you\b",
    r"\b(?:did|have|had) you (?:\w+ )?(?:sa[iy]|t[eo]l|suggest|recommend|mention|promis|propos|advis)",
    r"\b(?:(?:was|were|of|repeat) your|your (?:last|earlier|previous)) (?:advice|suggestion|recommendation|answer)",
    r"\byour \w+ again\b",
    r"\byou (?:said|told|gave|wrote|suggested|recommended|mentioned|promised|proposed|provided|listed)",
    "你(?:之前|上次)?(?:说|推荐|建议)",
)
EARLIER_CHAT = _cue(
    r"\b(?:last|previous|earlier|recent) (?:time|chat|conversation|discussion)|\bour \w+ session",
    r"\bdo you (?:remember|recall)|\bwe (?:talked|discussed|spoke|decided|agreed|chose)|\bdid we\b",
    r"上次|上回|(?:^|[我你们，。])之前|记得|前回|覚えて|지난번|기억",
)
OF_THE_CHAT = _cue(r"\b(?:we|i (?:say|talk|tell))\b|我们")
ERRAND = _cue(r"\b(?:plan|book|order|find|pick|choose) (?:me|us|a|an|my|our|some)\b", "帮我[订选挑找点]")
ADVICE = _cue(
    ERRAND.pattern,
    r"\b(?:recommend(?:ations?)?|suggest(?:ions?)?|ideas|advi[cs]e|tips|recipes?|(?:should|shall) (?:i|we)"
    r"|what (?:to|(?:can|could) (?:i|we)))\b",
    "推荐|建议|(?:[吃喝买做玩送点](?:点|些|个)?(?:什么|啥)|去哪)(?!了|的|工作|职业)|菜谱|食谱|我们?应?该|该不该",
    r"\b(?:empf[ei]|vorschl|recomi?end[aeo]|recommand|conseil|consigli|sugi?er|посовет|рекоменд)|おすすめ|お勧め|추천",
)
# These ask for advice only if they have a subject: "can I have sushi?", but not "can I ask something?".
WEIGHS_UP = _cue(
    r"\b(?:(?:can|could) (?:i|we)|idea|ok(?:ay)? (?:to|for|if)|safe|good for|what['’]?s a good|help me"
    r"|think(?:ing)? (?:of|about)|(?:want|going|like|about|plan(?:ning)?) to)\b",
    "安排|[规计]划|打算|适合|能不能|好不好|怎么样|想[吃喝去买点试做]|[可能]以?[^，。]{1,12}吗|还是[^，。]*[?呢好]",
)
# The forms of a request in Japanese and Korean.
ASKS_A_FAVOUR = _cue(r"(?:[てで]|ください|お願い(?:します)?|ほしい|くれる|줘요?|주세요|줄래요?)\W*$")
WANTS_HELP = _cue(
    r"\b(?:why|how (?:do|does|can|should|to)|wrong with|(?:can|could|would|will) you (?!tell|remind|list))",
    "为什么|怎[么样]|如何|帮",
)
POINTED = _cue(
    r"[?？]|\b(?:my|our|about|remember|remind|wh(?:at|o|ere|en|ich|y)|how)\b", "我的|记得|什么|[哪谁吗几啥何]|多少|뭐"
)
PAST_TENSE = _cue(r"\b(?:did|happened|(?:wh\w+|how)\b[^,]* (?:was|were))\b", "[了过](?:什么|啥)|(?:上次|之前|昨)[^,]*$")
ASKS_WHAT = _cue(r"\b(?:what|remind|recap|summari[sz]e)\b|什么|啥|哪些|何|뭐|무슨|무엇")
ASKS_WHEN = _cue(
    r"\b(?:when (?:did|do|does|is|was|were|will|are|has|have)|how long|(?:what|which) (?:year|month|day|date))\b",
    r"^when\b|什么时候|哪[天年]|多久|いつ|언제",
)
ASKS_SPAN = _cue(
    r"\b(?:how (?:long|many (?:days|weeks|months|years))|ago|between|since|first|earli(?!er (?:chat|conv|disc))|later)",
    r"\b(?:(?:in|what|which|chronological) order|order (?:of|in which))\b",
    r"多久|[几少](?:天|周|个月|年)|先|何日|며칠|얼마나|\b(?:wie lange|tage|combien de|cu[aá]ntos|quant[io]|сколько)",
)
ASKS_AGE = _cue(r"\b(?:ago|since|vor|seit|il y a|depuis|hace|fa|назад)\b", "前|以来|전")
ASKS_NAME = _cue(r"\b(?:where|which|who|names?|called)\b|^what (?!is|was|did|does|do|has|are)")
SUMS_UP = _cue(r"\b(?:summar(?:y|i[sz]e)|recap|sum up)\b|总结|回顾|概括")

_TALKING = (
    r"\b(?:talk|chat|discuss|sp[eo][ak]|conversation|session|cover|say|said|t[eo]l|ask|work\w* on|going over|topic)"
)
_EARLIER = rf"\b(?:(?:last|previous|most recent) (?:time|thing|{_TALKING})|last\W*$|previously|the other day|earlier)"
_BEFORE = "上次|上回|上一次|前一次|之前|最近一次|刚才"
LAST_TIME = _cue(
    rf"(?s:^(?=.*{_TALKING})(?=.*{_EARLIER})(?=.*\b(?:we|our|you|i)\b))",
    r"\bwhere (?:were we|did we (?:leave|stop|get|end))",
    r"\b(?:we|i) left off|\bwhat were we\b|\b(?:recap|remind me|catch me up|continue|pick up).{0,30}\blast time",
    f"(?:{_BEFORE}).{{0,8}}(?:聊|说|谈|讨论|讲|对话|话题)|(?:聊|说|讲|谈)到哪",
)
# It is the talk that came first, and not a step that was talked about.
FIRST_TIME = _cue(
    rf"(?s:^(?=.*(?:{_TALKING}|\bmessage|\bquestion))(?=.*\b(?:first|earliest) \w)(?=.*\b(?:we|our|you|i|my)\b)"
    r"(?=.*\b(?:did|was|were)\b)(?!.*(?:\bthis| do)\b))",
    "(?:第一[句个次条]|最早|最开始).{0,8}(?:[聊说问]|话|消息)|[说问].{0,4}第一[句个条]",
)
OF_FIRST_TIME = _cue(r"\b(?:first|earliest|message|sent|wrote)\b", "第一[句个次条]|最早|最开始|问题|消息|[问话跟]")
# In the languages that have no finer cues: that we talked, and all else that such a question is made of.
WE_TALKED = _cue(
    r"\b(?:[bg]esprochen|geredet|stehen ?geblieben|hablamos|hablábamos|falamos|conversamos|parlé|discuté|parlato)\b",
    r"говорили|обсуждали|話し(?:まし)?た(?!い)|(?:얘기|이야기) ?했",
)
YESTERDAY = _cue(r"\b(?:gestern|(?<!antes de )(?:ayer|ontem)|(?<=(?:parl|scut)e )hier|(?<!altro )ieri|вчера)\b")
OF_OUR_TALK = _cue(
    WE_TALKED.pattern,
    YESTERDAY.pattern,
    r"\b(?:worüber|waren|zuletzt|letzte\w?|[uú]ltima|derni[eè]re|fois|hier|quoi|abbiamo|scorsa|volta)\b",
    r"прошлый|前回|昨日|何|[\u3040-\u309f]|지난번에?|어제|무슨",
)
# What such a question is made of when it names no subject.
OF_LAST_TIME = _cue(
    rf"{_TALKING}\w*|\b(?:last|previous|recent|earlier|le(?:ft|ave)|end|recap|pick|summar|sum\b|brief|quick)\w*",
    f"{_BEFORE}|对话|话题|内容|我们|咱们|哪[里儿]?|[聊说谈讲到些啥来着]",
)

# What kind of statement a text is.

# Not after a comma or a greeting, where it is the listener's name.
PROPER_NOUN = re.compile(r"(?<=[a-z] )(?<!Hey )(?<!Hi )(?<!hanks )(?<!Wow )'?[A-Z][a-z]|[\"“]\w")
TIME = frozenset(
    terms(
        """yesterday today tonight tomorrow ago recently last next since weekend week month year monday tuesday
        wednesday thursday friday saturday sunday january february march april june july august september october
        november december"""
    )
) | {*"年月周週号년월", "昨天", "今天", "明天", "前天", "昨日", "今日", "星期", "어제", "오늘", "내일", "지난"}
TELLS_AGE = _cue(
    r"\b(?:ago|yesterday|gestern|vorgestern|ayer|ontem|ieri|вчера|назад|il y a|hace)\b",
    r"\bvor \w+ (?:tag|woche|monat|jahr)|[天周週月年日]前",
)
# Times that are named by a feast or by another event, and so by no date.
OCCASION = _cue(
    r"\b(?:christmas|xmas|easter\b|new year|thanksgiving|hallowe|ramadan|eid\b|diwali|hanukkah|passover)",
    r"\b(?:on \w+['’]s (?:day|eve)|during|back (?:in|when)|when (?:i|we) w(?:as|ere)|as a (?:child|kid|teen))",
    "时候|期间|[春秋午明庆诞]节|过年|元旦|[寒暑]假|正月|クリスマス|の[時頃]|설날|추석",
)
TELLS_OF_PAST = _cue(
    r"\b(?:(?<!\bis )(?<!\bare )\w\w+[^\We]ed|was|were|did|had|got|went|came|made|took|met|saw|left|began|won|broke)\b",
    r"\b(?:\w+ought|sold|paid|ran|lost|since)\b|了",
)
TELLS_OF_FUTURE = _cue(r"\b(?:will|is|are|going to|upcoming|until|due|\w+(?:es|ts|ns|ds) on)\b|['’]ll\b|要|将")
# A statement with one of these terms limits what advice will do.
CONSTRAINTS = frozenset(
    terms(
        """allergic allergy intolerant intolerance vegetarian vegan pescatarian celiac coeliac gluten halal kosher
        diabetic diabetes pregnant asthma sober wheelchair injury injured afraid terrified phobia diet dislike hate
        avoid aversion
        allergisch allergie vegetarier vegetarierin vegetarisch veganer veganerin schwanger rollstuhl hasse
        allergique végétarien végétarienne végane enceinte diabétique asthme déteste
        alérgico alérgica alergia intolerante vegetariano vegetariana vegano vegana celíaco celíaca embarazada grávida
        diabético diabética odio odeio allergico allergica intollerante incinta
        аллергия непереносимость вегетарианец вегетарианка веган беременна диабет астма ненавижу"""
    )
) | {
    *"过敏 過敏 素食 吃素 忌口 不吃 不喝 清真 糖尿 怀孕 哮喘 轮椅 受伤 恐高 讨厌".split(),
    *"苦手 アレ 菜食 妊娠 喘息 채식 알레 임신 당뇨 천식".split(),
}
RULES_OUT = re.compile(
    r"\b(?:I|[Ww]e|[Uu]ser) (?:\w+ly )?"
    r"(?:(?:can['’]?t|cannot|do(?:es)?n['’]?t|do(?:es)? not|never|no longer|stopped|quit) "
    r"(?:eat|drink|drive|swim|fly|stand|afford|walk|run|own|smok|like)|prefer|only (?:eat|use))"
    r"|(?:我|用户)[^，。？]{0,4}(?:不能|不会|不喜欢|害怕|戒)"
)
# A child's allergy bears on what the user cooks. A colleague's does not.
OF_AN_ACQUAINTANCE = re.compile(
    r"(?s)(?!.*\b(?:I|i|[Ii]m|[Ww]e)\b).*\b(?:friend|colleague|neighbou?r|boss)\b[^.!?]{0,20}\b(?:is|has)\b"
    r"|(?:我|用户)的?(?:朋友|同事|邻居)[^我]*$"
)
