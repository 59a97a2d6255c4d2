"""What the model card's examples need of a task."""

from typing import Self

from pydantic import BaseModel


class Example(BaseModel):
    """A reader gives the fields about the input, and a head those about the answer."""

    processor: str = ""
    """The class of transformers that loads `processor`."""
    make_inputs: str = ""
    """Lines that make `inputs`. For a model that generates they make `source` and, unless an encoder takes
    that, `tokens` too."""
    show_answer: str = ""
    """Lines that print the answer in `outputs`."""
    js_arguments: str = ""
    """What is passed to the pipeline of transformers.js, which is called `run`."""
    js_model: str = ""
    """Where that pipeline would answer otherwise, a model class. The tokenizer then takes the arguments."""
    in_sentence_transformers: bool = False

    def __or__(self, other: "Example") -> Self:
        """This one, with the fields that `other` was given."""
        return self.model_copy(update=other.model_dump(exclude_unset=True))
