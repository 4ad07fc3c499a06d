// The recordings whose label is wrong, or whose miss is harmless. Each is excused for one fault, and for no other.
const SERVER_ERROR = {
  fault: "meaning is busy, labelled none",
  reason:
    "llama.cpp gives a bad request the status 500, which the hosts retry too. Only its words would tell it apart.",
}
const UNNAMED_TYPE = {
  fault: "meaning is attachmentType, labelled attachmentType audio",
  reason: "The error names no refused type. The label has it from the request, which is where context-guard looks.",
}
const matrix = "tests/models/cassettes/test_multimodal_tool_returns/test_multimodal_tool_return_matrix"

export const EXCEPTIONS = new Map([
  ["tests/cassettes/llamacpp/error_matrix/tools_without_jinja.yaml#0", SERVER_ERROR],
  ["tests/cassettes/llamacpp/multimodal_matrix/unfetchable_image_url.yaml#0", SERVER_ERROR],
  ["tests/cassettes/llamacpp/structured_output_matrix/schema_and_grammar_conflict.yaml#0", SERVER_ERROR],
  [`${matrix}[direct-url-audio-openai_responses].yaml#1`, UNNAMED_TYPE],
  [`${matrix}[tool_return_content-url-audio-openai_responses].yaml#1`, UNNAMED_TYPE],
])
