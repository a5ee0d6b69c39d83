kind: huggingface
