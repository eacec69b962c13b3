"""The grammar and small talk of some languages other than English.

"Die" and "son" are English words too, so these count only in a text that is of their language.
"""

import re

from mempage.language.terms import UNSPACED, normalised, stem
from mempage.language.vocabulary import STOP_WORDS

_WORDS = {
    "Dutch": """de het een en of maar dat die dit deze ik mij me mijn jij je jouw u hij zij ze wij we ons onze is ben
        zijn was heb heeft had kan moet wil in op aan van voor met naar bij uit over om te als niet geen ook nog wel er
        wat wie waar wanneer hoe waarom welke hoeveel ja nee hallo dank bedankt goed graag""",
    "French": """le la les l un une des du de d au aux et ou mais que qu qui quoi ce c cet cette ces ça je j me m moi
        mon ma mes tu te t toi ton ta tes il elle on se s son sa ses nous notre nos vous votre ils leur est suis sont
        était ai as a avons ont peux dois à en y dans sur pour par avec sans chez ne n pas plus très quel quelle quand
        comment combien pourquoi oui non bonjour salut merci beaucoup bien parfait""",
    "German": """der die das den dem des ein eine einen einem einer und oder aber dass wenn ich mir mich mein meine
        meinen meinem meiner du dir dich dein er sie es sich wir uns unser unsere unserem ist bin sind war habe hat
        haben hatte kann kannst muss soll wird in im an am auf aus bei für mit nach von vom vor zu zum zur über um
        nicht kein keine auch noch schon mal sehr so was wer wie wo wann warum welche welcher ja nein hallo bitte danke
        dank vielen gut guten""",
    "Italian": """il lo la i gli le l un una uno e o ma che di del della dei a al alla ai da dal in nel nella su sul
        con per io mi me mio mia miei tu ti tuo si suo noi ci nostro è sono era ho hai ha posso devo non più molto
        questo questa cosa chi dove quando come quanto quale perché sì ciao grazie mille bene perfetto""",
    "Portuguese": """o a os as um uma e ou mas que de do da dos das em no na nos nas ao para pra por pelo pela com sem
        eu me mim meu minha meus minhas você te seu sua se ele ela nós nosso nossa é sou são foi era está estou tenho
        tem posso não mais muito já este esta esse essa isso qual quem onde quando como quanto sim olá oi obrigado
        obrigada bom bem""",
    "Russian": """и а но или что чтобы если как в во на с со к у о об от до из за по для про при без я мне меня мой моя
        моё мои мою моего моей ты тебе тебя вы вам он она оно они его её их мы нам нас наш наша это этот эта то был
        была было есть не ни ли бы же уже ещё очень так кто где когда какой какая сколько почему да нет привет спасибо
        пожалуйста хорошо""",
    "Spanish": """el la los las lo un una unos unas y o pero que de del a al en con sin por para sobre yo me mi mis tú
        te tus se le les su sus nos nuestro nuestra es soy son era fue está estoy he ha hay tengo tiene puedo puedes no
        más muy ya este esta ese esa eso cuál quién dónde cuándo cómo cuánto sí hola gracias muchas favor bien vale""",
}
_LANGUAGES = [frozenset(normalised(words).split()) for words in _WORDS.values()]
_WORD = re.compile(r"\w+")
_OTHER = re.compile(rf"[^\x00-\x7f{UNSPACED}]")


def small_words_of(text: str) -> frozenset[str]:
    """Those of its terms that say nothing of its subject. There are none if it may be English."""
    words = frozenset(_WORD.findall(normalised(text)))
    small = max((words & language for language in _LANGUAGES), key=len)
    english = {word for word in words if stem(word) in STOP_WORDS}
    # One alone may be part of a name, as in "Las Vegas".
    needed = max(1 if has_other_letters(text) else 2, 2 * len(english - small) + 1)
    return frozenset(map(stem, small)) if len(small - english) >= needed else frozenset()


def has_other_letters(text: str) -> bool:
    """Letters that English lacks, in a script with spaces."""
    return not text.isascii() and any(map(str.isalpha, _OTHER.findall(text)))
