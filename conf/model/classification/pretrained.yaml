# A classifier from the Hugging Face hub or a folder, used as it is. model.name names it.
kind: pretrained
