package shardflight;

import java.io.IOException;
import java.util.Set;
import org.apache.lucene.index.DocValuesType;
import org.apache.lucene.index.FieldInfo;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.Term;
import org.apache.lucene.search.DocIdSetIterator;
import org.apache.lucene.util.Bits;

/** Finds the documents that have a value in a field, as the node's `exists` query does. */
final class FilledFields {
    private FilledFields() {}

    static void addTo(Set<String> filled, LeafReader leaf) throws IOException {
        Bits live = leaf.getLiveDocs();
        for (FieldInfo field : leaf.getFieldInfos()) {
            if (filled.contains(field.name)) {
                continue;
            }
            Cancellation.check();
            DocIdSetIterator docs = documentsWith(leaf, field.name);
            while (docs.nextDoc() != DocIdSetIterator.NO_MORE_DOCS) {
                if (live == null || live.get(docs.docID())) {
                    filled.add(field.name);
                    break;
                }
            }
        }
    }

    /** The field must be among the segment's. */
    static DocIdSetIterator documentsWith(LeafReader leaf, String name) throws IOException {
        FieldInfo field = leaf.getFieldInfos().fieldInfo(name);
        DocIdSetIterator docs;
        if (field.hasNorms() || Lucene.hasVectors(field) || field.getDocValuesType() != DocValuesType.NONE) {
            docs = Lucene.documentsWith(leaf, field);
        } else {
            docs = leaf.postings(new Term("_field_names", name));
        }
        return docs == null ? DocIdSetIterator.empty() : docs;
    }
}
