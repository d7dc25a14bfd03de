"""A language model in transformers and PEFT. Importing this needs PyTorch, so only tests with the
mark `peers` do it, inside their functions."""

import peft
import torch
import transformers

from support.decoders import NEW_TOKENS

# What traind teaches a model that has no template.
PLAIN = (
    "{% for turn in messages %}### {{ turn.role }}\n{{ turn.content }}"
    "{{ eos_token if turn.role == 'assistant' }}{{ '\\n' }}{% endfor %}"
    "{{ '### assistant\\n' if add_generation_prompt }}"
)
IGNORED = -100


class DecoderPeer:
    """Everything but the weights of the base comes from `adapter`, if that is given."""

    def __init__(self, folder, adapter=None):
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(adapter or folder)
        self.tokenizer.chat_template = self.tokenizer.chat_template or PLAIN
        self.model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        if adapter:
            self.model = peft.PeftModel.from_pretrained(self.model, adapter, is_trainable=True)
        self.model.eval()

    def ids(self, messages):
        prompts = messages[-1]["role"] != "assistant"
        return self.tokenizer.apply_chat_template(messages, add_generation_prompt=prompts).input_ids

    def learnt(self, messages):
        """For each token, whether it ends in an assistant's message or is the end of that turn."""
        text = self.tokenizer.apply_chat_template(messages, tokenize=False)
        encoded = self.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        spans, end = [], self.tokenizer.eos_token
        for index, message in enumerate(messages):
            if message["role"] == "assistant":
                marked = [*messages[:index], message | {"content": "\0"}, *messages[index + 1 :]]
                start = self.tokenizer.apply_chat_template(marked, tokenize=False).index("\0")
                spans.append((start, text.index(end, start) + len(end)))
        return [any(a < last <= b for a, b in spans) for _, last in encoded.offset_mapping]

    def example(self, messages):
        ids = torch.tensor(self.ids(messages))
        return {"input_ids": ids, "labels": ids.where(torch.tensor(self.learnt(messages)), IGNORED)}

    def loss(self, conversations):
        """The mean over the assistant's tokens. Each conversation goes through the model alone."""
        examples = [self.example(messages) for messages in conversations]
        logits = [self.model(each["input_ids"][None]).logits[0, :-1] for each in examples]
        labels = [each["labels"][1:] for each in examples]
        return torch.nn.functional.cross_entropy(torch.cat(logits), torch.cat(labels))

    def train(self, conversations, learning_rate, updates):
        """Plain SGD, on all of them at once. Returns the loss before each update."""
        optimizer, losses = torch.optim.SGD(self.model.parameters(), learning_rate), []
        for _ in range(updates):
            optimizer.zero_grad()
            losses.append(self.loss(conversations))
            losses[-1].backward()
            optimizer.step()
        return [loss.item() for loss in losses]

    def _generate(self, ids):
        output = self.model.generate(
            torch.tensor([ids]),
            attention_mask=torch.ones(1, len(ids)),
            do_sample=False,
            max_new_tokens=NEW_TOKENS,
        )
        chosen = output[0, len(ids) :].tolist()
        return chosen[:-1] if chosen[-1] == self.tokenizer.eos_token_id else chosen

    def _decode(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=True)

    def answers(self, conversations):
        return [self._decode(self._generate(self.ids(messages))) for messages in conversations]

    def continuations(self, prompts):
        """Each is what the prompt's text grows by."""
        encoded = [self.tokenizer(prompt).input_ids for prompt in prompts]
        return [
            self._decode(ids + self._generate(ids))[len(self._decode(ids)) :] for ids in encoded
        ]
