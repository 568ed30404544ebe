"""The fallback texts for when there is no saved answer and no sample."""

from typing import Literal

Language = Literal["en", "de", "fr"]

NOTICES: dict[Language, dict[str, str]] = {
    "en": {
        "rejected": "The assistant cannot take this request. Please change it.",
        "limit": "The assistant reached its limit of {tokens} tokens before it could answer.",
        "off": "The assistant is switched off.",
        "no_model": "The assistant is unavailable: no model is configured.",
        "operator": "The assistant is unavailable until its operator restores access to the model.",
        "wait": "The assistant is busy. Please try again in {seconds} s.",
        "busy": "The assistant is busy. Please try again later.",
    },
    "de": {
        "rejected": "Der Assistent kann diese Anfrage nicht annehmen. Bitte ändern Sie sie.",
        "limit": "Der Assistent hat sein Limit von {tokens} Tokens erreicht, bevor er antworten "
        "konnte.",
        "off": "Der Assistent ist abgeschaltet.",
        "no_model": "Der Assistent ist nicht verfügbar: Es ist kein Modell eingerichtet.",
        "operator": "Der Assistent ist nicht verfügbar, bis der Betreiber den Zugang zum Modell "
        "wiederherstellt.",
        "wait": "Der Assistent ist ausgelastet. Bitte versuchen Sie es in {seconds} s erneut.",
        "busy": "Der Assistent ist ausgelastet. Bitte versuchen Sie es später erneut.",
    },
    "fr": {
        "rejected": "L'assistant ne peut pas traiter cette demande. Veuillez la modifier.",
        "limit": "L'assistant a atteint sa limite de {tokens} jetons avant de pouvoir répondre.",
        "off": "L'assistant est désactivé.",
        "no_model": "L'assistant est indisponible : aucun modèle n'est configuré.",
        "operator": "L'assistant est indisponible jusqu'à ce que son exploitant rétablisse "
        "l'accès au modèle.",
        "wait": "L'assistant est occupé. Veuillez réessayer dans {seconds} s.",
        "busy": "L'assistant est occupé. Veuillez réessayer plus tard.",
    },
}
