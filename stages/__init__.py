"""Ready stages on torch, transformers and peft, and one subpackage per experiment."""
