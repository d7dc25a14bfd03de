# The table for bert-classifier.json: the lines of a play that end in a question mark or a full
# stop, without that mark, and which it was.
BEGIN { print "line,question" }
/[?.]$/ { printf "\"%s\",%s\n", substr($0, 1, length($0) - 1), /\?$/ ? "yes" : "no" }
