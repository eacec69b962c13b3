"""The subjects under which facts are learned. "Where have I travelled?" shares no word with "went to Prague"."""

from mempage.stores.sql.terms import terms

_WORDS = {
    "name": "name nickname 名字 姓名 全名",
    "home": "home live move house flat apartment address neighbourhood 住 搬家 房子 地址",
    "work": "job work career employer profession occupation company office boss 工作 职业 上班 公司 辞职",
    "health": "health allergy allergic doctor illness injury medicine medication 健康 过敏 医生 病 药",
    "diet": "diet eat food vegan vegetarian 饮食 吃 忌口",
    "instruction": "",
    "family": "family relative sibling brother sister child children kid son daughter parent 家人 孩子 亲戚 朋友",
    "pets": "pet animal dog cat 宠物 动物 猫 狗",
    "vehicle": "car vehicle drive bike 车",
    "belongings": "belongings buy bought phone laptop device 买 手机 电脑",
    "money": "money budget salary savings debt 钱 预算 工资",
    "hobby": "hobby hobbies sport instrument pastime activity 爱好 兴趣 运动 乐器",
    "books": "book novel read 书 读 小说",
    "media": "film movie series watch music concert 电影 电视剧 音乐 演唱会",
    "travel": "travel trip visit holiday vacation abroad cities countries 旅游 旅行 出差 去过 度假",
    "other": "",
}
TOPICS = list(_WORDS)
_TERMS = {topic: [set(terms(word)) for word in words.split()] for topic, words in _WORDS.items()}


def topics_in(text: str) -> list[str]:
    found = set(terms(text))
    return [topic for topic, words in _TERMS.items() if any(word <= found for word in words)]
