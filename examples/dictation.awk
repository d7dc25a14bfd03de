# Conversations for dictation.json, from any English text: the user says a line as a machine would
# take it down, in small letters and without punctuation, and the assistant writes it properly.
NF >= 5 && NF <= 12 && /^[A-Za-z ,.;:?!'-]+$/ {
    heard = tolower($0)
    gsub(/[,.;:?!']/, "", heard)
    gsub(/-+/, " ", heard)
    printf "{\"messages\": [{\"role\": \"user\", \"content\": \"%s\"}, ", heard
    printf "{\"role\": \"assistant\", \"content\": \"%s\"}]}\n", $0
}
