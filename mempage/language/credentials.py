"""Knows keys and passwords by their look, for when a model has let one through."""

import re

_LABELS = (
    r"(?<![a-z\d])(?:pass(?:word|wort|phrase|code)|kennwort|contraseña|mot de passe|senha|(?-i:PIN)"
    "|api[ _-]?key)(?![a-z])"
    "|密码|密碼|密钥|パスワード|暗証番号|비밀번호|пароль"
)
_OF = "for|of|to|on|at|code|number|für|von|vom|des|zum|zur|de|del|du|do|da|para|pour|от|для|that"
_CREDENTIAL = re.compile(
    # A long run in which digits and both cases alternate. Hashes, UUIDs and names in code have no such run.
    r"(?-i:(?<![A-Za-z\d])(?=[A-Za-z\d]{20})(?=(?:[A-Za-z]*\d+[A-Za-z]){2})(?=[a-z\d]*[A-Z])(?=[A-Z\d]*[a-z]))"
    r"|(?-i:\b(?:sk|[sr]k_live|gh[pousr]|github_pat|glpat|xox[abp])[_-](?=[\w-]{0,40}\d)[\w-]{12}|\bAKIA[A-Z\d]{16}\b)"
    r"|PRIVATE KEY-----|://[^\s/:@]{1,100}:[^\s/@]{1,100}@"
    # In "the password manager is" the label only qualifies another word, which gets the value.
    rf"|(?:{_LABELS})(?: (?:{_OF})\b[^.。\n]{{0,40}}?|.{{0,2}})"
    r"(?:\b(?:is|ist|es|est|é|lautet):? |[:=：是为は] ?)(?:now )?[\"'“「]?(?=[!-~]{4})[!-~]{0,40}\d"
    # Whatever stands between, a value that mixes letters, digits and a sign is no name of a product.
    rf"|(?:{_LABELS})[^.。\n]{{0,30}}?(?<![!-~])(?=[!-~]{{0,40}}\d)(?=[!-~]{{0,40}}[a-z])[\w]{{1,40}}[!#$%&*]\w",
    re.IGNORECASE,
)


def has_credential(text: str) -> bool:
    return _CREDENTIAL.search(text) is not None
