"""scikit-learn's vectorizers of words, and TF-IDF."""

from __future__ import annotations

from typing import Any

import numpy as np

from onnxweld._convert.graph import TEXT, Graph, Table, Value

#: scikit-learn's default pattern, and the same in RE2's syntax, where `\w` is only ASCII.
_PATTERNS = {r"(?u)\b\w\w+\b": r"[\pL\pN_]{2,}", r"(?u)\b\w+\b": r"[\pL\pN_]+"}
#: Fills out the shorter rows of tokens. Words of a vocabulary are joined by it, so it is not one of them.
_PADDING = " "
_UNKNOWN_WORD, _STOP_WORD = 0, -1


def counts_words(vectorizer: Any) -> bool:
    """Tell whether the vectorizer's tokens are words, found by a pattern alone."""
    custom = (vectorizer.preprocessor, vectorizer.tokenizer, vectorizer.strip_accents)
    return vectorizer.analyzer == "word" and vectorizer.input == "content" and not any(custom)


def count_vectorizer(graph: Graph, vectorizer: Any, table: Table, _: Any) -> Table:
    """Write a CountVectorizer."""
    if [(value.dtype, value.width) for value in table] != [(TEXT, 1)]:
        raise graph.refuse(vectorizer, "it needs one column of text")
    shortest, longest = vectorizer.ngram_range
    grams = sorted(((gram.split(" "), int(i)) for gram, i in vectorizer.vocabulary_.items()), key=lambda g: len(g[0]))
    stop_words = set(vectorizer.get_stop_words() or ())
    words = sorted({word for gram, _ in grams for word in gram} | stop_words)
    numbers = {word: number for number, word in enumerate(words, _UNKNOWN_WORD + 1)}

    tokens = _tokens(graph, vectorizer, table[0])
    read_as = [_STOP_WORD if word in stop_words else numbers[word] for word in words]
    numbered = graph.look_up(tokens, words, read_as, _UNKNOWN_WORD)
    if stop_words and longest > 1:
        numbered = _stop_words_last(graph, numbered)
    lengths = np.array([len(gram) for gram, _ in grams])
    name = graph.node(
        "TfIdfVectorizer",
        numbered,
        mode="TF",
        min_gram_length=shortest,
        max_gram_length=longest,
        max_skip_count=0,
        pool_int64s=[numbers[word] for gram, _ in grams for word in gram],
        ngram_counts=[int(lengths[lengths < length].sum()) for length in range(1, max(longest, lengths[-1]) + 1)],
        ngram_indexes=[column for _, column in grams],
    )
    dtype = np.float32 if vectorizer.dtype == np.float32 else np.float64
    counts = graph.cast(Value(name, np.dtype(np.float32), (len(grams),)), dtype)
    return [graph.apply("Min", counts, 1) if vectorizer.binary else counts]


def _tokens(graph: Graph, vectorizer: Any, texts: Value) -> Value:
    name = graph.node("Squeeze", texts, graph.constant([1], np.int64))
    if vectorizer.lowercase:
        name = graph.node("StringNormalizer", name, case_change_action="LOWER", is_case_sensitive=1, locale="C.UTF-8")
    pattern = _PATTERNS.get(vectorizer.token_pattern, vectorizer.token_pattern.removeprefix("(?u)"))
    name = graph.node(
        "Tokenizer", name, domain="com.microsoft", tokenexp=pattern, mark=0, mincharnum=1, pad_value=_PADDING
    )
    return Value(name, TEXT, (None,))


def _stop_words_last(graph: Graph, words: Value) -> Value:
    """Close the gaps that stop words leave, since n-grams span them. TopK keeps equal elements in order."""
    is_stop_word = graph.cast(graph.test("Equal", words, _STOP_WORD), np.int64)
    graph.node("TopK", is_stop_word, graph.node("Shape", words, start=1), largest=0)
    order = graph.unique_name("order")
    graph.nodes[-1].output.append(order)
    return Value(graph.node("GatherElements", words, order, axis=1), words.dtype, words.row_shape)


def tfidf_transformer(graph: Graph, transformer: Any, table: Table, _: Any) -> Table:
    """Write a TfidfTransformer. It keeps to float64 in a float32 model too, so as to round only once."""
    x = table[0] if [value.dtype for value in table] == [np.float64] else graph.join(table, transformer)
    if transformer.sublinear_tf:
        x = graph.where(graph.test("Greater", x, 0), graph.apply("Add", graph.apply("Log", x), 1), x)
    if transformer.use_idf:
        x = graph.apply("Mul", x, transformer.idf_)
    if transformer.norm is None:
        return [x]
    name = graph.node(f"Reduce{transformer.norm.upper()}", x, graph.constant([1], np.int64))
    norm = Value(name, x.dtype, (1,))
    return [graph.apply("Div", x, graph.where(graph.test("Equal", norm, 0), 1, norm))]


def tfidf_vectorizer(graph: Graph, vectorizer: Any, table: Table, sample: Any) -> Table:
    """Write a TfidfVectorizer."""
    return tfidf_transformer(graph, vectorizer, count_vectorizer(graph, vectorizer, table, sample), None)
