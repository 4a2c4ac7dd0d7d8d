package shardflight;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import org.apache.lucene.index.LeafReader;
import org.apache.lucene.index.PostingsEnum;
import org.apache.lucene.index.Terms;
import org.apache.lucene.index.TermsEnum;
import org.apache.lucene.search.DocIdSetIterator;
import org.apache.lucene.util.BytesRef;
import org.apache.lucene.util.FixedBitSet;

/** The documents of a sample, found from the terms of _id so that no other document is opened. */
final class SampledRows {
    private static final int STEPS_BETWEEN_CHECKS = 4096;

    private final byte[] salt;
    private final long bound;

    /** A document is in the sample if the MD5 of `salt` and its id begins below the hexadecimal `bound`. */
    SampledRows(String salt, String bound) {
        this.salt = salt.getBytes(StandardCharsets.UTF_8);
        this.bound = Long.parseUnsignedLong(bound, 16);
    }

    /** Returns those of `rows` that may be in the sample. */
    FixedBitSet among(LeafReader reader, FixedBitSet rows) throws IOException {
        Terms terms = reader.terms("_id");
        if (terms == null) {
            return rows;
        }
        MessageDigest md5 = md5();
        FixedBitSet sampled = new FixedBitSet(rows.length());
        TermsEnum ids = terms.iterator();
        PostingsEnum documents = null;
        long steps = 0;
        for (BytesRef id = ids.next(); id != null; id = ids.next()) {
            if (++steps % STEPS_BETWEEN_CHECKS == 0) {
                Cancellation.check();
            }
            md5.update(salt);
            String text = Engine.INSTALLED.decodeId(BytesRef.deepCopyOf(id).bytes);
            if (Long.compareUnsigned(ByteBuffer.wrap(md5.digest(text.getBytes(StandardCharsets.UTF_8))).getLong(), bound) < 0) {
                documents = ids.postings(documents, PostingsEnum.NONE);
                while (documents.nextDoc() != DocIdSetIterator.NO_MORE_DOCS) {
                    sampled.set(documents.docID());
                }
            }
        }
        sampled.and(rows);
        return sampled;
    }

    private static MessageDigest md5() {
        try {
            return MessageDigest.getInstance("MD5");
        } catch (NoSuchAlgorithmException absent) {
            throw new IllegalStateException(absent);
        }
    }
}
