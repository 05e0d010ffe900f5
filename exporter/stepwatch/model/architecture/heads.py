"""What a model's class says of its head. Only a language model's is modelled."""

from collections.abc import Mapping
from dataclasses import replace

from stepwatch.model.architecture.shapes import Architecture
from stepwatch.model.choices import shown

LANGUAGE_HEADS = ("ForCausalLM", "ForMaskedLM", "LMHeadModel", "ForConditionalGeneration")
# These predict a few labels, and never multiply by the vocabulary.
_LABEL_HEADS = ("Classification", "ForQuestionAnswering", "ForMultipleChoice", "ForNextSentencePrediction")
_OF_THE_VOCABULARY = ("output", "output.bias", "decoder.bias")


def class_named_in(config: object) -> str | None:
    names = config.get("architectures") if isinstance(config, Mapping) else None
    first = names[0] if isinstance(names, list) and names else names
    return first if isinstance(first, str) and first else None


def as_class(model: Architecture, name: str | None) -> Architecture:
    """`model` is as its config describes it, with a language model's head."""
    if name is None or name.endswith(LANGUAGE_HEADS):
        return model
    model = replace(model, unmodelled=f"the head of {shown(name)} is not modelled")
    if name.endswith(_LABEL_HEADS):
        head = tuple(weight for weight in model.head if weight.name not in _OF_THE_VOCABULARY)
        return replace(model, head=head, predicts_tokens=False)
    return replace(model, warnings=(*model.warnings, f"{shown(name)} is counted with a language-model head"))
