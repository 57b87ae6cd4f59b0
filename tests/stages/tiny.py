"""Tiny random models of the real classes, written as folders with a tokenizer and a chat template.

    folder = tiny.write("mistral3", tmp_path / "model")
    host = tiny.host("mistral3")

Nothing is downloaded, and torch is imported only when a model is built.
"""

from stages.lm.settings import Host

LOADERS = {
    "mistral3": "Mistral3ForConditionalGeneration",
    "olmo2": "Olmo2ForCausalLM",
    "llama": "LlamaForCausalLM",
    "qwen3": "Qwen3ForCausalLM",
}
KINDS = tuple(LOADERS)
LAYERS = 6
VOCABULARY = 384
SPECIAL = ["<pad>", "<s>", "</s>", "<|start|>", "<|end|>", "[IMG]"]
PAD, BOS, EOS, START, END, IMAGE = range(len(SPECIAL))

# Like the real ones, it writes BOS itself, asks for thinking unless it is given a system message,
# has a switch, and ends a turn with a token that is not the tokenizer's EOS.
TEMPLATE = (
    "{{ bos_token }}"
    "{% if messages[0].role != 'system' %}<|start|>system\nThink first.<|end|>\n{% endif %}"
    "{% for message in messages %}"
    "<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n"
    "{% if enable_thinking is not defined or enable_thinking %}Thinking:{% endif %}"
    "{% endif %}"
)

_TEXT = """system user assistant. Think first, then write the answer in a box: \\boxed{42}.
The answer is 17. What is the sum of three and four? Which of the following options is true?
How many apples are left when the farmer sells half of them? Review the draft and correct it.
def solve(numbers): return sorted(numbers)  # Write a function that passes these tests."""


def host(kind, **changes):
    return Host(**{"loader": LOADERS[kind], "dtype": "float32", **changes})


def tokenizer():
    """A byte-level BPE that, like Llama's and Mistral's, adds BOS when asked for special tokens."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
    from transformers import PreTrainedTokenizerFast

    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY,
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator([_TEXT], trainer)
    backend.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", BOS)]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        bos_token="<s>",
        eos_token="</s>",
        pad_token="<pad>",
        chat_template=TEMPLATE,
    )


def config(kind, **changes):
    """`changes` override fields of the language model's configuration."""
    import transformers

    text = {
        "vocab_size": VOCABULARY,
        "hidden_size": 64,
        "intermediate_size": 96,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 8192,
        # Wide enough for the context to decide the next token, as it does in a trained model.
        "initializer_range": 0.15,
        "tie_word_embeddings": False,
        "pad_token_id": PAD,
        "bos_token_id": BOS,
        "eos_token_id": EOS,
        **changes,
    }
    if kind != "mistral3":
        return transformers.AutoConfig.for_model(kind, **text)
    original = text["max_position_embeddings"] // 16
    text.setdefault(
        "rope_parameters",
        transformers.Ministral3Config().rope_parameters
        | {
            "original_max_position_embeddings": original,
            "max_position_embeddings": text["max_position_embeddings"],
        },
    )
    vision = transformers.PixtralVisionConfig(
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=LAYERS,
        num_attention_heads=2,
        image_size=16,
        patch_size=4,
    )
    return transformers.Mistral3Config(
        text_config=transformers.Ministral3Config(**text),
        vision_config=vision,
        image_token_index=IMAGE,
        tie_word_embeddings=False,
    )


def build(kind, *, seed=0, **changes):
    """The model itself, in float32 and evaluation mode."""
    import torch
    import transformers

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = getattr(transformers, LOADERS[kind])(config(kind, **changes))
    # Real snapshots ship sampling settings, which greedy decoding must ignore.
    model.generation_config = transformers.GenerationConfig(
        do_sample=True,
        temperature=0.7,
        repetition_penalty=1.3,
        bos_token_id=BOS,
        pad_token_id=PAD,
        eos_token_id=[EOS, END],
    )
    return model.eval()


def write(kind, folder, *, seed=0, **changes):
    """Write a model folder; the same arguments give the same bytes."""
    build(kind, seed=seed, **changes).save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return folder
