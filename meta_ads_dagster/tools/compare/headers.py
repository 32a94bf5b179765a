"""Ads Manager's column headers and labels, in the six languages that are read."""

import re
import unicodedata
from functools import cache

from meta_ads_dagster.catalog.breakdowns import ADVERTISER_HOUR
from meta_ads_dagster.tabular.reader import letters

METRICS = ("spend", "impressions", "link_clicks", "results")
BREAKDOWNS = (
    *("age", "gender", "country", "region"),
    *("publisher_platform", "platform_position", "device_platform", "impression_device"),
    ADVERTISER_HOUR,
)

# English, Portuguese, Spanish, French, German and Traditional Chinese, with Meta's older wordings.
_HEADERS = {
    "since": "Reporting starts | Início dos relatórios | Inicio del informe | Début des rapports"
    "| Berichtsbeginn | Berichtsstart | 分析報告開始",
    "until": "Reporting ends | Término dos relatórios | Encerramento dos relatórios"
    "| Fin del informe | Fin des rapports | Berichtsende | 分析報告結束",
    "day": "Day | Dia | Jour | Tag | 天數 | 天",
    "period": "Week | Month | Semana | Mês | Semaine | Mois | Woche | Monat | 週 | 月",
    "currency": "Currency | Moeda | Divisa | Devise | Währung | 幣別",
    "spend": "Amount spent | Valor usado | Valor gasto | Importe gastado | Montant dépensé"
    "| Ausgegebener Betrag | 花費金額",
    "impressions": "Impressions | Impressões | Impresiones | Impressionen | 曝光次數",
    "link_clicks": "Link clicks | Cliques no link | Clics en el enlace | Clics sur un lien"
    "| Clics sur le lien | Link-Klicks | 連結點擊次數",
    "results": "Results | Resultados | Résultats | Ergebnisse | 成果",
    "result_indicator": "Result indicator | Indicador de resultados | Indicador de resultado"
    "| Indicateur de résultats | Indikator für Ergebnisse | 成果指標"
    "| Result type | Tipo de resultado",
    "account_id": "Account ID | Identificação da conta | Identificador de la cuenta | ID du compte"
    "| Identifiant du compte | Konto-ID | Werbekonto-ID | 帳號編號",
    "account_name": "Account name | Nome da conta | Nombre de la cuenta | Nom du compte | Kontoname"
    "| Werbekontoname | 帳號名稱",
    "campaign_id": "Campaign ID | Identificação da campanha | Identificador de la campaña"
    "| ID de la campagne | Identifiant de la campagne | Kampagnen-ID | 行銷活動編號",
    "campaign_name": "Campaign name | Campaigns | Nome da campanha | Nombre de la campaña"
    "| Nom de la campagne | Name der Kampagne | Kampagnenname | 行銷活動名稱",
    "adset_id": "Ad set ID | Identificação do conjunto de anúncios"
    "| Identificador del conjunto de anuncios | ID de l'ensemble de publicités"
    "| Identifiant de l'ensemble de publicités | Anzeigengruppen-ID | 廣告組合編號",
    "adset_name": "Ad set name | Ad sets | Nome do conjunto de anúncios"
    "| Nombre del conjunto de anuncios | Nom de l'ensemble de publicités | Name der Anzeigengruppe"
    "| Anzeigengruppenname | 廣告組合名稱",
    "ad_id": "Ad ID | Identificação do anúncio | Identificador del anuncio | ID de la publicité"
    "| Identifiant de la publicité | Anzeigen-ID | Werbeanzeigen-ID | 廣告編號",
    "ad_name": "Ad name | Ads | Nome do anúncio | Nombre del anuncio | Nom de la publicité"
    "| Anzeigenname | Name der Anzeige | Werbeanzeigenname | 廣告名稱",
    "age": "Age | Idade | Edad | Alter | 年齡",
    "gender": "Gender | Gênero | Sexo | Genre | Sexe | Geschlecht | 性別",
    "country": "Country | País | Pays | Land | 國家/地區",
    "region": "Region | Região | 地區 | 區域",
    "publisher_platform": "Platform | Plataforma | Plateforme | Plattform | 平台",
    "platform_position": "Placement | Posicionamento | Ubicación | Platzierung | 版位",
    "device_platform": "Device platform | Plataforma do dispositivo | Plataforma del dispositivo"
    "| Plateforme de l'appareil | Geräteplattform | 裝置平台",
    "impression_device": "Impression device | Dispositivo de impressão"
    "| Dispositivo de la impresión | Appareil d'impression | 曝光裝置",
    ADVERTISER_HOUR: "Time of day (ad account time zone)",
}
_LABELS = {
    "female": "Feminino | Mulheres | Mujer | Mujeres | Femme | Femmes | Weiblich | Frauen | 女性",
    "male": "Masculino | Homens | Hombre | Hombres | Homme | Hommes | Männlich | Männer | 男性",
    "unknown": "Uncategorized | Desconhecido | Desconocido | Inconnu | Unbekannt | 未知",
    "all": "Todos | Todas | Tous | Alle | 全部",
    "feed": "Facebook Feed | Instagram Feed",
    "instagram_explore": "Explore",
    "search": "Search results",
    "instagram_search": "Instagram search results",
}
KNOWN_LABEL = rf"^({'|'.join(map(letters, _LABELS))}|[a-z]{{2}}|\d+)$"
"""Matches a `label_of` that is surely the API's: one of the above, a country, an age or an hour."""
_CURRENCY = re.compile(r"\(\s*([A-Za-z]{3})\s*\)\s*$")


def _reversed(table: dict[str, str]) -> dict[str, str]:
    return {letters(word): name for name, words in table.items() for word in words.split("|")}


_COLUMNS, _VALUES = _reversed(_HEADERS), _reversed(_LABELS)


def column_of(header: str) -> str | None:
    """The lake's name for a column of an export, if it is one that is used."""
    return _COLUMNS.get(letters(_CURRENCY.sub("", unicodedata.normalize("NFKC", header))))


def header_of(column: str) -> str:
    """A column's English header, for messages."""
    return _HEADERS[column].partition("|")[0].strip()


def currency_of(header: str) -> str | None:
    """The currency in a header such as `Amount spent (EUR)`."""
    found = _CURRENCY.search(unicodedata.normalize("NFKC", header))
    return found[1].upper() if found else None


@cache
def label_of(value: str) -> str:
    """A breakdown's value, in a form that Ads Manager's label and the API's code share."""
    return letters(_VALUES.get(letters(value), value)) or "unknown"
